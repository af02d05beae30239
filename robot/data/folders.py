"""What a folder holds, which of its files are images, and which one a table means by a name."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PIL import Image

from robot.data.names import split_of_folder

# Pillow registers these too. It would run Ghostscript for EPS, and has no decoder for the others.
_NOT_DECODED = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "IPTC")
_OTHER_IMAGES = (
    ".heic", ".heif", ".hif", ".jxl", ".jxr", ".wdp", ".svg", ".eps", ".wmf", ".emf", ".exr",
    ".hdr", ".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".czi", ".pam", ".xcf",
    ".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip
_NEVER_IMAGES = (".csv", ".tsv", ".txt", ".xml", ".json", ".jsonl", ".npy", ".npz", ".mat")
_HIDDEN = re.compile(
    r"\..*|~\$.*|Thumbs\.db|desktop\.ini|__MACOSX|__pycache__|@eaDir|\$RECYCLE.*", re.IGNORECASE
)


@functools.cache
def image_formats() -> tuple[str, ...]:
    """Return every format that this installation of Pillow decodes by itself."""
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DECODED)


@functools.cache
def _readable_suffixes() -> tuple[str, ...]:
    known = Image.registered_extensions().items()
    return tuple(suffix for suffix, name in known if name in image_formats())


def is_image_name(name: str) -> bool:
    """Tell whether the name is that of an image, whether or not Pillow reads its format."""
    return name.lower().endswith(_readable_suffixes() + _OTHER_IMAGES)


def is_readable_image(file: Path) -> bool:
    """Tell an image by its suffix, or else by its content. A damaged `.png` is refused later."""
    if (name := file.name.lower()).endswith(_readable_suffixes() + _NEVER_IMAGES):
        return not name.endswith(_NEVER_IMAGES)
    try:
        Image.open(file, formats=image_formats()).close()
    except Exception:
        return False
    return True


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries, without hidden ones and what operating systems leave there."""
    return sorted(path for path in folder.iterdir() if not _HIDDEN.fullmatch(path.name))


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files at any depth. A link back to a folder `above` is not followed."""
    if (real := folder.resolve()) not in above:
        for path in visible(folder):
            yield from files_under(path, (*above, real)) if path.is_dir() else [path]


def images_under(folder: Path) -> Iterator[Path]:
    return filter(is_readable_image, files_under(folder))


def _parts(path: object) -> list[str]:
    return re.split(r"[/\\]+", unicodedata.normalize("NFC", str(path)).casefold())


class ImageIndex:
    """The images below a table's folder, which the table may list without folders or suffixes."""

    def __init__(self, table: Path) -> None:
        self._folder, self._split = table.parent, split_of_folder(Path(table.stem))
        self._listed_as: dict[Path, str] = {}

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images by name and by stem. A split's table gets only that split's folder, if any."""
        files = [file.relative_to(self._folder) for file in images_under(self._folder)]
        own = self._split and [one for one in files if split_of_folder(one.parent) == self._split]
        found: dict[str, list[Path]] = {}
        for file in own or files:
            for name in {file.name, file.stem}:
                found.setdefault(_parts(name)[-1], []).append(file)
        return found

    def find(self, name: str) -> list[Path]:
        """Return the images of this name whose folders end like the folders in `name`."""
        last, *above = reversed(_parts(name))
        return [
            self._folder / file
            for file in self._by_name.get(last, [])
            if all(a == b for a, b in zip(above, reversed(_parts(file)[:-1]), strict=False))
        ]

    def only(self, name: str) -> Path:
        """Return the image at this path, or else the only one that `find` gives."""
        paths = (root / name.replace("\\", "/") for root in (self._folder, Path()))
        found = list(islice(filter(os.path.isfile, paths), 1)) or self.find(name)
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else "does not exist"
            raise ValueError(f"the image '{name}' {fault}. Give paths from the table's folder")
        if _parts(other := self._listed_as.setdefault(found[0], name))[-2:] != _parts(name)[-2:]:
            raise ValueError(f"'{name}' and '{other}' both lead to {found[0]}, so one is missing")
        return found[0]
