"""Image files, and folders of them with one subfolder per class."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from robot import spill
from robot.data import limits
from robot.data.dataset import Raw, RawSplits, Request, SplitName
from robot.data.pixels import resize, to_channels
from robot.data.readers.file_cache import cached_rows
from robot.errors import RobotError, blame
from robot.records import Array

_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm",
)  # fmt: skip
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "F")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without what operating systems and notebooks leave there."""
    hidden = (".", "~$", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(hidden))


def images_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return
    for path in visible(folder):
        if path.is_dir():
            yield from images_under(path, (*above, real))
        elif is_image_name(path.name):
            yield path


def read_class_folders(folders: Mapping[SplitName | None, Path], request: Request) -> RawSplits:
    """Each split's folder holds one subfolder per class."""
    folders = {split: _unwrapped(folder) for split, folder in folders.items()}
    listed = {
        split: [
            (file, child.name)
            for child in visible(folder)
            if child.is_dir()
            for file in images_under(child)
        ]
        for split, folder in folders.items()
    }
    for split, pairs in listed.items():
        if not pairs:
            raise RobotError(
                f"{folders[split]} has no class folders with images. Put each class in a "
                "subfolder, or pass a CSV file that lists the images and their labels."
            )
    request, notes = settle_shape([file for pairs in listed.values() for file, _ in pairs], request)
    return {
        split: Raw(
            decode([file for file, _ in pairs], request),
            np.array([label for _, label in pairs]),
            str(folders[split]),
            places=[str(file.relative_to(folders[split])) for file, _ in pairs],
            decoded=True,
            notes=notes,
        )
        for split, pairs in listed.items()
    }


def _unwrapped(folder: Path) -> Path:
    """Below any folder that only wraps the class folders, as unpacking an archive leaves."""
    children = [path for path in visible(folder) if path.is_dir()]
    if len(children) == 1 and not any(is_image_name(p.name) for p in visible(children[0])):
        return _unwrapped(children[0])
    return folder


def _header(file: Path) -> Array:
    """The height, the width, and whether it is in colour and deeper than 8 bits."""
    with _opened(file) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        size = image.size if turned else (image.height, image.width)
        return np.array([*size, image.mode.partition(";")[0] not in _GREY_MODES, _is_deep(image)])


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def settle_shape(files: Sequence[Path], request: Request) -> tuple[Request, tuple[str, ...]]:
    """Fill in the size and channels that the model leaves free, from the files' headers."""
    headers = cached_rows(files, _header, "headers")
    sizes = Counter((height, width) for height, width in headers[:, :2].tolist())
    colour = headers[:, 2].any()
    size = request.size or max(sizes, key=lambda size: (sizes[size], size))
    channels = request.channels or (3 if colour else 1)
    if request.flat and not request.channels:
        channels = 3 if request.flat == 3 * math.prod(size) else 1
    if channels not in (1, 3, 4):
        raise RobotError(f"The model takes {channels} channels, which image files cannot supply.")
    source = files[0].parent.parent
    limits.check_pixels(size[0], size[1], limits.MAX_IMAGE_PIXELS, f"{source} (see --image-size)")
    spill.check_room(len(files) * math.prod(size) * channels, source)
    notes = []
    if resized := len(files) - sizes[size]:
        chosen = "" if request.size else " (the commonest size; --image-size sets another)"
        notes.append(
            f"{resized:,} of {len(files):,} images were resized to {size[0]}x{size[1]}{chosen}; "
            "the radius applies after that."
        )
    return replace(request, size=size, channels=channels), tuple(notes)


def decode(files: Sequence[Path], request: Request) -> Array:
    """The files as one array, in the shape that `settle_shape` gave."""
    size, channels = request.size, request.channels
    assert size
    assert channels
    deep = cached_rows(files, _header, "headers")[:, 3].astype(bool)
    as_floats = bool(deep.any()) or request.value_range not in (None, (0, 255))

    def decoded(file: Path) -> Array:
        with _opened(file) as image:
            pixels = _pixels(ImageOps.exif_transpose(image), file, request)
        pixels = resize(pixels if channels == 4 else to_channels(pixels, channels), size)
        return pixels / np.float32(255) if as_floats and pixels.dtype == np.uint8 else pixels

    purpose = size, channels, request.value_range, as_floats
    images = cached_rows(files, decoded, purpose, request.on_decoded)
    peak = max((float(images[at].max()) for at in np.flatnonzero(deep)), default=1)
    if peak < 0.25 and not request.value_range:
        raise RobotError(
            f"{files[0].parent.parent}: no pixel of the 16-bit or float images exceeds "
            f"{peak:.1%} of their type's range, so the scale is unclear. State the values "
            "of black and white with --data-range LOW HIGH, such as 0 4095 for 12 bits."
        )
    return images


def _pixels(image: Image.Image, file: Path, request: Request) -> Array:
    if _is_deep(image):
        values = np.asarray(image, np.float32)[..., None]
    else:
        values = np.asarray(image.convert("RGBA" if request.channels == 4 else "RGB"))
        if request.value_range in (None, (0, 255)):
            return values
    low, high = request.value_range or (0, 1 if image.mode == "F" else 65535)
    if not low <= values.min() <= values.max() <= high:
        raise RobotError(
            f"{file}: pixels run from {values.min():g} to {values.max():g}, outside "
            f"{low:g}..{high:g}. State the values of black and white with --data-range LOW HIGH."
        )
    return np.asarray((values - float(low)) / (high - low), np.float32)


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    with (
        blame(f"{file} cannot be read as an image", "Replace or remove the file."),
        Image.open(file, formats=_FORMATS) as image,
    ):
        limits.check_pixels(image.height, image.width, limits.MAX_FILE_PIXELS, file)
        yield image
