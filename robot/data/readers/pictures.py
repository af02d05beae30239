"""One image file: what it is like, and its pixels."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.files import muted_stderr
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


def keras_decoder() -> Decoder | None:
    """The decoder of Keras' loader, on either engine. It needs TensorFlow installed.

    Pillow gives other pixels for a JPEG, for colour read as grey, and for some palettes.
    """
    if not engine.is_installed("tensorflow"):
        return None
    engine.start()
    with muted_stderr():
        from robot.engine.tensorflow_decoding import decode
    return decode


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
    has_ignored_turn: Array
    """Its EXIF tag asks for a rotation or a flip, which is not made."""
    has_frames: Array
    is_transparent: Array
    is_all_alpha: Array
    """Its colour is the same everywhere, so that only its transparency shows anything."""


def traits(picture: Picture, upright: bool) -> Array:
    """The fields of `Traits`. Only an image that is turned or may be transparent is decoded."""
    with _opened(picture) as image:
        deep = _is_deep(image), _is_deep_colour(image)
        has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
        has_turn = image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
        is_turned = has_turn and (upright or image.format == "TIFF")  # Pillow turns every TIFF.
        shown = ImageOps.exif_transpose(image) if is_turned else image
        is_transparent = is_all_alpha = False
        if image.has_transparency_data and not deep[0]:
            values = np.asarray(shown.convert("RGBA")).reshape(-1, 4)
            varies = np.ptp(values, axis=0) > 0
            is_transparent = bool(values[:, 3].min() < 255)
            is_all_alpha = varies[3] and not varies[:3].any()
        is_colour = image.mode.partition(";")[0] not in _GREY_MODES
        turns = is_turned, has_turn and not is_turned
        kinds = is_colour, *deep, *turns, has_frames, is_transparent, is_all_alpha
        return np.array([shown.height, shown.width, *kinds], np.int64)


def pixels(picture: Picture, request: Request, decoder: Decoder | None) -> Array:
    """Channels last: uint8, or float32 in [0, 1] if the file has another scale."""
    stated = request.value_range
    with _opened(picture) as image:
        white = 1 if image.mode == "F" else 65535
        is_exact = _is_deep_colour(image) and stated is not None
        shown = ImageOps.exif_transpose(image) if request.upright else image
        if _is_deep(image):
            values = np.asarray(shown, np.float32)[..., None]
        elif is_exact:
            both = 256.0 * np.asarray(shown, np.float32) + _lower_bytes(picture, request.upright)
            values = both[..., : 4 if request.channels == 4 else 3]
        else:
            decoded = _as_keras_reads(picture, image, request, decoder) if decoder else None
            values = _in_colour(shown, request) if decoded is None else decoded
            if stated in (None, (0, 255)):
                return values
    low, high = stated or (0, white)
    if not low <= values.min() <= values.max() <= high:
        raise RobotError(
            f"{picture}: pixels run from {values.min():g} to {values.max():g}, outside "
            f"{low:g}..{high:g}. {STATE_THE_RANGE}."
        )
    return np.asarray((values - float(low)) / (high - low), np.float32)


def _as_keras_reads(
    picture: Picture, image: Image.Image, request: Request, decoder: Decoder
) -> Array | None:
    if image.format not in _READ_BY_KERAS or _uses_transparency(image, request):
        return None
    content = picture.read_bytes() if isinstance(picture, Path) else picture.content
    return decoder(content, request.channels or 3)


def _uses_transparency(image: Image.Image, request: Request) -> bool:
    return image.has_transparency_data and request.transparency not in (None, "drop")


def _in_colour(image: Image.Image, request: Request) -> Array:
    if request.channels == 4:
        return np.asarray(image.convert("RGBA"))
    if _uses_transparency(image, request):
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


def _lower_bytes(picture: Picture, upright: bool) -> Array:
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
        return np.asarray(ImageOps.exif_transpose(image) if upright else image)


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
