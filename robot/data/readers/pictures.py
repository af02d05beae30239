"""One image file: what it is like, and its pixels."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import limits
from robot.data.dataset import Request
from robot.data.folders import image_formats

_GREY_MODES = ("1", "L", "LA", "I", "F")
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


def as_column(pictures: Sequence[Picture]) -> Array:
    return np.fromiter(pictures, object, len(pictures))


class Traits(NamedTuple):
    """Of one image as numbers, or of many as an array for each."""

    height: Array
    width: Array
    is_colour: Array
    is_deep: Array
    """Grey, with more than 8 bits."""
    is_deep_colour: Array
    """16 bits in each of several channels, of which Pillow and Keras read the upper 8."""
    is_turned: Array
    has_frames: Array
    is_transparent: Array
    is_all_alpha: Array
    """Its colour is the same everywhere, so that only its transparency shows anything."""


def traits(picture: Picture) -> Array:
    """The fields of `Traits`. Only an image that is turned or may be transparent is decoded."""
    with _opened(picture) as image:
        deep = _is_deep(image), _is_deep_colour(image)
        has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
        upright = ImageOps.exif_transpose(image) if is_turned else image
        is_transparent = is_all_alpha = False
        if image.has_transparency_data and not deep[0]:
            values = np.asarray(upright.convert("RGBA")).reshape(-1, 4)
            varies = np.ptp(values, axis=0) > 0
            is_transparent = bool(values[:, 3].min() < 255)
            is_all_alpha = varies[3] and not varies[:3].any()
        is_colour = image.mode.partition(";")[0] not in _GREY_MODES
        kinds = is_colour, *deep, is_turned, has_frames, is_transparent, is_all_alpha
        return np.array([upright.height, upright.width, *kinds], np.int64)


def pixels(picture: Picture, request: Request) -> Array:
    """Upright and channels last: uint8, or float32 in [0, 1] if the file has another scale."""
    stated = request.value_range
    with _opened(picture) as image:
        white = 1 if image.mode == "F" else 65535
        is_exact = _is_deep_colour(image) and stated is not None
        upright = ImageOps.exif_transpose(image)
        if _is_deep(image):
            values = np.asarray(upright, np.float32)[..., None]
        elif is_exact:
            both = 256.0 * np.asarray(upright, np.float32) + _lower_bytes(picture)
            values = both[..., : 4 if request.channels == 4 else 3]
        else:
            values = _in_colour(upright, request)
            if stated in (None, (0, 255)):
                return values
    low, high = stated or (0, white)
    if not low <= values.min() <= values.max() <= high:
        raise RobotError(
            f"{picture}: pixels run from {values.min():g} to {values.max():g}, outside "
            f"{low:g}..{high:g}. {STATE_THE_RANGE}."
        )
    return np.asarray((values - float(low)) / (high - low), np.float32)


def _in_colour(image: Image.Image, request: Request) -> Array:
    if request.channels == 4:
        return np.asarray(image.convert("RGBA"))
    if image.has_transparency_data and request.transparency not in (None, "drop"):
        image = image.convert("RGBA")
        if request.transparency == "mask":
            image = image.getchannel("A")
        else:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, request.transparency), image
            )
    return np.asarray(image.convert("RGB"))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _stored_modes(image: Image.Image) -> list[str]:
    """How each tile lies in the file, such as `RGB;16B`."""
    tiles = [tile.args for tile in getattr(image, "tile", ())]
    return [str(one[0] if isinstance(one, tuple) and one else one) for one in tiles]


def _is_deep_colour(image: Image.Image) -> bool:
    modes = _stored_modes(image)
    return not _is_deep(image) and any(mode[-4:-1] == ";16" for mode in modes)


def _lower_bytes(picture: Picture) -> Array:
    """Pillow keeps the upper byte of 16. Told the opposite byte order, it keeps the lower one."""
    with _opened(picture) as image:
        if image.mode not in ("RGB", "RGBA") or _stored_modes(image)[0].startswith("LA"):
            raise RobotError(
                f"{picture} has 16 bits in a layout of which Pillow reads only 8, so --data-range "
                "cannot apply. Save it as plain grey or RGB."
            )
        tiles = image.tile  # type: ignore[attr-defined]
        for at, mode in enumerate(_stored_modes(image)):
            other, arguments = mode[:-1] + _OTHER_BYTE[mode[-1]], tiles[at].args
            swapped = (other, *arguments[1:]) if isinstance(arguments, tuple) else other
            tiles[at] = tiles[at]._replace(args=swapped)
        return np.asarray(ImageOps.exif_transpose(image))


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    # By its name, Pillow would map a TIFF file into memory, and scramble one that is turned.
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
