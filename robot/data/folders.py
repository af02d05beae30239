"""What a folder holds, and what kind of file each name stands for."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

TABLES = (".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet")
CONTAINERS = (".npz", ".h5", ".hdf5", ".hdf", ".mat")

# Pillow registers these too. It would run Ghostscript for EPS, and has no decoder for the others.
_NOT_DECODED = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "IPTC")
_OTHER_IMAGES = (
    ".heic", ".heif", ".hif", ".jxl", ".jxr", ".wdp", ".svg", ".eps", ".wmf", ".emf", ".exr",
    ".hdr", ".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".czi", ".pam", ".xcf",
    ".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip
_CLUTTER = re.compile(
    r"\._.*|~\$.*|\.DS_Store|Thumbs\.db|desktop\.ini|__MACOSX|__pycache__|@eaDir|\$RECYCLE.*",
    re.IGNORECASE,
)


@functools.cache
def image_formats() -> tuple[str, ...]:
    """Every format that this installation of Pillow decodes by itself."""
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DECODED)


@functools.cache
def _readable_suffixes() -> tuple[str, ...]:
    known = Image.registered_extensions().items()
    return tuple(suffix for suffix, name in known if name in image_formats())


def is_image_name(name: str) -> bool:
    """Whether the name is that of an image, in a format that Pillow reads or not."""
    return name.lower().endswith(_readable_suffixes() + _OTHER_IMAGES)


def is_readable_image(file: Path) -> bool:
    """By its suffix, or else by its content. A damaged `.png` counts, and is refused later."""
    name = file.name.lower()
    if name.endswith(_readable_suffixes()):
        return True
    if name.endswith((*TABLES, *CONTAINERS, ".txt", ".xml", ".json", ".npy")):
        return False
    try:
        Image.open(file, formats=image_formats()).close()
    except Exception:
        return False
    return True


def entries(folder: Path) -> list[Path]:
    """A folder's entries, without what operating systems and editors leave there."""
    return sorted(path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name))


def visible(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if not path.name.startswith(".")]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth, hidden ones too, but none in a hidden folder."""
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return
    for path in entries(folder):
        if not path.is_dir():
            yield path
        elif not path.name.startswith("."):
            yield from files_under(path, (*above, real))


def images_under(folder: Path) -> Iterator[Path]:
    files = files_under(folder)
    return (file for file in files if not file.name.startswith(".") and is_readable_image(file))
