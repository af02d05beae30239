"""One image file: what it is like, and its pixels."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import limits
from robot.data.dataset import Request
from robot.data.folders import image_formats

_GREY_MODES = ("1", "L", "LA", "I", "F")
_READ_BY_KERAS = ("JPEG", "MPO", "PNG", "GIF", "BMP")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
STATE_THE_RANGE = "State the values of black and white with --data-range LOW HIGH"


@dataclass(frozen=True, repr=False, eq=False)
class Embedded:
    """An image file that lies inside a table."""

    place: str
    content: bytes

    def __repr__(self) -> str:
        return self.place


Picture: TypeAlias = Path | Embedded
Decoder: TypeAlias = Callable[[bytes, int], Array | None]


class Traits(NamedTuple):
    """What an image is like. For many images, each field is an array."""

    height: Any
    width: Any
    is_colour: Any
    is_deep: Any
    """The image is grey, with more than 8 bits."""
    is_deep_colour: Any
    """It has 16 bits in each of several channels, of which Pillow and Keras read the upper 8."""
    is_turned: Any
    has_ignored_turn: Any
    has_frames: Any
    is_transparent: Any
    is_all_alpha: Any
    """Its colour is the same everywhere, so that only its transparency shows anything."""


def traits(picture: Picture, upright: bool) -> Array:
    """Return the fields of `Traits`. Only an image that is turned or transparent is decoded."""
    with _opened(picture) as image:
        deep = _is_deep(image), _is_deep_colour(image)
        has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
        has_turn = image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
        is_turned = has_turn and (upright or image.format == "TIFF")  # Pillow turns every TIFF.
        shown = ImageOps.exif_transpose(image) if is_turned else image
        alpha = False, False
        if image.has_transparency_data and not deep[0]:
            values = np.asarray(shown.convert("RGBA")).reshape(-1, 4)
            varies = np.ptp(values, axis=0) > 0
            alpha = values[:, 3].min() < 255, varies[3] and not varies[:3].any()
        is_colour = image.mode.partition(";")[0] not in _GREY_MODES
        kinds = is_colour, *deep, is_turned, has_turn and not is_turned, has_frames, *alpha
        return np.array([shown.height, shown.width, *kinds], np.int64)


def pixels(picture: Picture, request: Request, keras_decoder: Decoder | None) -> Array:
    """Return the pixels, channels last: uint8, or float32 in [0, 1] if the scale is not 0..255."""
    stated = request.data_range
    with _opened(picture) as image:
        low, high = stated or (0, 1 if image.mode == "F" else 65535)
        is_exact = stated and _is_deep_colour(image)
        shown = ImageOps.exif_transpose(image) if request.upright else image
        if _is_deep(image):
            values = np.asarray(shown, np.float32)[..., None]
        elif is_exact:
            both = 256.0 * np.asarray(shown, np.float32) + _lower_bytes(picture, request.upright)
            values = both[..., : 4 if request.channels == 4 else 3]
        else:
            values = _eight_bits(picture, shown, request, keras_decoder)
            if stated in (None, (0, 255)):
                return values
    if not low <= values.min() <= values.max() <= high:
        raise RobotError(
            f"{picture}: pixels run from {values.min():g} to {values.max():g}, outside "
            f"{low:g}..{high:g}. {STATE_THE_RANGE}."
        )
    return np.asarray((values - float(low)) / (high - low), np.float32)


def _eight_bits(
    picture: Picture, image: Image.Image, request: Request, keras_decoder: Decoder | None
) -> Array:
    uses_alpha = image.has_transparency_data and request.transparency not in (None, "drop")
    if keras_decoder and image.format in _READ_BY_KERAS and not uses_alpha:
        content = picture.read_bytes() if isinstance(picture, Path) else picture.content
        if (decoded := keras_decoder(content, request.channels or 3)) is not None:
            return decoded
    if request.channels == 4:
        return np.asarray(image.convert("RGBA"))
    if uses_alpha and request.transparency == "mask":
        image = image.convert("RGBA").getchannel("A")
    elif uses_alpha:
        background = Image.new("RGBA", image.size, request.transparency)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _stored_mode(tile: Any) -> str:
    """Return how a tile of an image lies in its file, such as `RGB;16B`."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _is_deep_colour(image: Any) -> bool:
    return not _is_deep(image) and any(_stored_mode(one)[-4:-1] == ";16" for one in image.tile)


def _lower_bytes(picture: Picture, upright: bool) -> Array:
    """Return the lower byte of 16-bit pixels, which Pillow keeps if told the other byte order."""
    with _opened(picture) as image:
        for at, tile in enumerate(image.tile):
            if not (mode := _stored_mode(tile)).startswith("RGB"):
                raise RobotError(
                    f"{picture} has 16 bits in a layout of which Pillow reads only 8, so "
                    "--data-range cannot apply. Save it as plain grey or RGB."
                )
            other = mode[:-1] + _OTHER_BYTE[mode[-1]]
            swapped = (other, *tile.args[1:]) if isinstance(tile.args, tuple) else other
            image.tile[at] = tile._replace(args=swapped)
        return np.asarray(ImageOps.exif_transpose(image) if upright else image)


@contextmanager
def _opened(picture: Picture) -> Iterator[Any]:
    # Given its name, Pillow would map a TIFF file into memory, and scramble one that is turned.
    with (
        blame(f"{picture} cannot be read as an image", "Replace or remove it."),
        picture.open("rb") if isinstance(picture, Path) else io.BytesIO(picture.content) as file,
    ):
        try:
            image = Image.open(file, formats=image_formats())
        except UnidentifiedImageError:
            raise ValueError("it is damaged, or in a format that Pillow does not read") from None
        limits.check_pixels(image.height, image.width, limits.MAX_FILE_PIXELS, picture)
        yield image
