"""What a key, file or folder name says: which split, and images or labels."""

import re
from typing import Literal, TypeAlias

from robot.data.dataset import SplitName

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
_ANY_ROLE = "|".join(_ROLES.values()) + "|set"
_JOINED = re.compile(f"({_ANY_SPLIT})({_ANY_ROLE})|({_ANY_ROLE})({_ANY_SPLIT})")


def words(name: str) -> list[str]:
    """`X_test`, `testX` and `xtest` all give the words x and test."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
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


def role_of(name: str) -> Role | None:
    return next((role for role, pattern in _ROLES.items() if _has(name, pattern)), None)


def without_role(name: str) -> list[str]:
    """The words that an images file shares with its labels file."""
    plain = re.sub(r"idx\d|\.gz$", "", name, flags=re.IGNORECASE)
    return [word for word in words(plain) if not re.fullmatch(_ANY_ROLE, word)]
