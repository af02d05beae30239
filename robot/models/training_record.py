"""The record of the images that robot trained and validated a model on.

It is a file of its own, beside the model and in robot's cache. The model holds only the record's
random name, so a file that ships stays small and says nothing about those images.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.files import cache_folder, write_file
from robot.base.records import Array
from robot.data.archives import load_arrays, save_arrays

PATTERN = "seen-*.npz"


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    trained: Array
    validated: Array
    """Both hold the `keys` of images, sorted."""
    name: str = field(default_factory=lambda: PATTERN.replace("*", secrets.token_hex(8)))
    content: bytes = field(default=b"", repr=False)
    """The file that it was read from. A run folder refuses other bytes under the same name."""

    @classmethod
    def of(cls, trained: Iterable[Array], validated: Array, earlier: Self | None = None) -> Self:
        """Record these images, together with whatever an `earlier` training has seen."""
        all_trained = np.unique(np.concatenate([*trained, *([earlier.trained] if earlier else [])]))
        if not earlier:
            return cls(all_trained, np.unique(validated))
        record = cls(all_trained, np.union1d(validated, earlier.validated))
        return earlier if record.is_like(earlier) else record

    @classmethod
    def find(cls, name: str, folder: Path | None) -> Self | None:
        """Look for a record in the model's `folder`, and then in the cache."""
        name = Path(name).name
        for path in (*([folder / name] if folder else []), cached(name)):
            if path.is_file():
                with blame(f"{path} is damaged"):
                    arrays = load_arrays(path)[1]
                    return cls(arrays["trained"], arrays["validated"], path.name, path.read_bytes())
        return None

    def as_in(self, folder: Path) -> Self:
        """Return the record of the same images that `folder` holds already, or else this one."""
        stored = filter(None, (self.find(path.name, folder) for path in folder.glob(PATTERN)))
        return next((one for one in stored if self.is_like(one)), self)

    def is_like(self, other: Self) -> bool:
        pairs = (self.trained, other.trained), (self.validated, other.validated)
        return all(np.array_equal(*pair) for pair in pairs)

    def save(self, folder: Path) -> None:
        if (path := folder / self.name).exists():
            return
        if self.content:
            write_file(path, self.content)
        else:
            save_arrays(path, {}, {"trained": self.trained, "validated": self.validated})

    def cache(self) -> None:
        """Store it where a moved model finds it. A cache that cannot be written is no error."""
        with suppress(RobotError, OSError):
            self.save(cached(self.name).parent)


def cached(name: str) -> Path:
    return cache_folder() / "records" / name
