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


def _new_name() -> str:
    return PATTERN.replace("*", secrets.token_hex(8))


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    trained: Array
    validated: Array
    """Both hold the `keys` of images, sorted."""
    name: str = field(default_factory=_new_name)

    @classmethod
    def of(cls, trained: Iterable[Array], validated: Array, earlier: Self | None = None) -> Self:
        """With whatever an `earlier` training has seen."""
        all_trained = np.unique(np.concatenate([*trained, *([earlier.trained] if earlier else [])]))
        if not earlier:
            return cls(all_trained, np.unique(validated))
        all_validated = np.union1d(validated, earlier.validated)
        sizes = len(earlier.trained), len(earlier.validated)
        is_same = (len(all_trained), len(all_validated)) == sizes
        return earlier if is_same else cls(all_trained, all_validated)

    @classmethod
    def find(cls, name: str, folder: Path | None) -> Self | None:
        """In the model's `folder`, or else in the cache."""
        for place in filter(None, (folder, _cached())):
            if (path := place / Path(name).name).is_file():
                with blame(f"{path} is damaged"):
                    arrays = load_arrays(path)[1]
                    return cls(arrays["trained"], arrays["validated"], path.name)
        return None

    @classmethod
    def of_weights(cls, weights_sha256: str) -> Self | None:
        """For a model that the user has saved again, which drops robot's notes."""
        with suppress(OSError):
            return cls.find((_cached() / weights_sha256).read_text(encoding="utf-8"), None)
        return None

    def save(self, folder: Path) -> None:
        if not (path := folder / self.name).exists():
            save_arrays(path, {}, {"trained": self.trained, "validated": self.validated})

    def cache(self, weights_sha256: str | None) -> None:
        """So that a copy of the model finds it. A cache that cannot be written is no error."""
        with suppress(RobotError, OSError):
            self.save(_cached())
            if weights_sha256:
                write_file(_cached() / weights_sha256, self.name)


def _cached() -> Path:
    return cache_folder() / "records"
