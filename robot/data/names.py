"""What a key, file or folder name says: which split, and images or labels."""

import functools
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Literal, TypeAlias

SplitName: TypeAlias = Literal["train", "validation", "test"]
Role: TypeAlias = Literal["images", "labels", "class names"]

_SPLITS: dict[SplitName, str] = {
    "train": "train|training|trn|tr",
    "validation": "val|valid|validation|validate|dev|eval",
    "test": "test|testing|t10k|tst|te|holdout|evaluation",
}
_ROLES: dict[Role, str] = {
    "class names": "classes|classnames|names",
    "labels": "y|ys|labels?|targets?|lbls?|class|category",
    "images": "x|xs|images?|imgs?|data|features|inputs?|pixels|samples",
}
_ANY_SPLIT = "|".join(_SPLITS.values())
_ANY_ROLE = "|".join(_ROLES.values()) + "|set|public|private"
_JOINED = re.compile(f"({_ANY_SPLIT})({_ANY_ROLE})|({_ANY_ROLE})({_ANY_SPLIT})")


def words(name: str) -> list[str]:
    """`X_test`, `testX` and `xtest` all give the words x and test."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    found: list[str] = []
    for word in re.findall(r"t10k|[^\W\d_]+|\d+", spaced):
        joined = _JOINED.fullmatch(word)
        found += filter(None, joined.groups()) if joined else [word]
    return found


def _has(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def split_of(name: str) -> SplitName | None:
    matches = [split for split, pattern in _SPLITS.items() if _has(name, pattern)]
    return matches[0] if len(matches) == 1 else None


@functools.lru_cache
def split_of_folder(folder: Path) -> SplitName | None:
    """Return the first split that a part of this relative path names."""
    return next(filter(None, map(split_of, folder.parts)), None)


def assign_splits(names: Collection[str]) -> dict[str, SplitName | None]:
    """Return the split of each name. Beside a private test set, a public one is for validation."""
    splits = {name: split_of(name) for name in names}
    tests = [name for name in names if splits[name] == "test"]
    if "validation" not in splits.values() and any(_has(name, "private") for name in tests):
        splits |= {name: "validation" for name in tests if _has(name, "public")}
    return splits


def role_of(name: str) -> Role | None:
    return next((role for role, pattern in _ROLES.items() if _has(name, pattern)), None)


def without_role(name: str) -> list[str]:
    """Return the words that an images file shares with its labels file."""
    plain = re.sub(r"idx\d|\.gz$", "", name, flags=re.IGNORECASE)
    return [word for word in words(plain) if not re.fullmatch(_ANY_ROLE, word)]
