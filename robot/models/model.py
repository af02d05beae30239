"""An opened model. Its type says what it can do, and a file format is a subclass that opens itself.

Every `Model` predicts. A `Trainable` one also has gradients, bounds and weights to train. A
`deployed.Deployed` one is run by its own runtime, which only gives answers.
"""

import hashlib
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from robot.base.files import sha256_of

_PACKED_LABELS = re.compile(r"[^/]*(label|class|dict)[^/]*\.txt", re.IGNORECASE)
_MOST_LABEL_BYTES = 2**23


class Source(NamedTuple):
    """A file, a folder or an address, with the user's options for opening it."""

    name: str
    path: Path
    start: bytes
    """The file's first bytes. A folder or an address has none."""
    trusted: bool = False
    custom: Mapping[str, Any] = {}
    """The user's own classes and functions, by name."""
    image_size: tuple[int, int] | None = None


@dataclass(eq=False)
class Model:
    signature: ClassVar[bytes | None] = None
    """A regular expression for the first bytes of a file in this format."""
    suffix: ClassVar[str | None] = None
    """The suffix that selects this format for a file whose content no format recognises."""

    model: Any
    """The Keras model that kernels call."""
    name: str
    file: Path | None = None
    """The file that it came from, or else the Keras 2 file of its weights."""
    notes: tuple[str, ...] = ()
    """Warnings about the way in which it was read."""
    has_head: bool = True
    """False for a preset of a backbone alone, whose last layer is random."""

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return bool(cls.signature and re.match(cls.signature, source.start, re.DOTALL))

    @classmethod
    def check(cls, source: Source) -> None:
        """Raise `RobotError` for any fault that shows without the engine, which starts slowly."""

    @classmethod
    def open(cls, source: Source) -> "Model":
        """Open a source that has passed `check`."""
        raise NotImplementedError

    @classmethod
    def read_notes(cls, path: Path, names: tuple[str, ...]) -> dict[str, str | bytes]:
        """Return the named notes that robot stored. By default they are members of a zip archive
        that the file is, or ends in."""
        if not zipfile.is_zipfile(path):
            return {}
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in names if name in archive.namelist()}

    def label_lists(self) -> Iterator[tuple[str, bytes]]:
        """Yield each text that may name its classes, with its origin: packed ones come first."""
        if not self.file or not self.file.is_file():
            return
        if zipfile.is_zipfile(self.file):
            with zipfile.ZipFile(self.file) as archive:
                for name in filter(_PACKED_LABELS.fullmatch, archive.namelist()):
                    yield f"its packed {name}", archive.open(name).read(_MOST_LABEL_BYTES)
        for name in (f"{self.file.stem}_labels.txt", "labels.txt"):
            if (path := self.file.with_name(name)).is_file():
                with path.open("rb") as file:
                    yield str(path), file.read(_MOST_LABEL_BYTES)

    def file_sha256(self) -> str:
        assert self.file
        return sha256_of(self.file)

    def weights_sha256(self) -> str:
        return fingerprint(self.model)

    def provenance(self, prefix: str = "") -> dict[str, str]:
        """Return the hashes of its file and of its weights, under keys with the `prefix`."""
        of_file = {f"{prefix}file_sha256": self.file_sha256()} if self.file else {}
        return of_file | {f"{prefix}weights_sha256": self.weights_sha256()}


@dataclass(eq=False)
class Trainable(Model):
    h5_file: Path | None = None
    """The Keras 2 file that it, or its weights, came from."""
    rebuild: Callable[[], Any] | None = None
    """Its factory, which makes a second copy when Keras cannot reload it."""
    custom: Mapping[str, Any] = field(default_factory=dict)
    compile_config: Mapping[str, Any] | None = None
    """How a `.keras` file says that the model was compiled. It is loaded uncompiled."""


def fingerprint(network: Any) -> str:
    """Return a hash of a Keras model's weights, which does not depend on their file format."""
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()
