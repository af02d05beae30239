"""From stored pixels, in any layout and scale, to channels-last images of the model's shape."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from robot.base.errors import MisfitError, RobotError
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.data import limits
from robot.data.dataset import Raw, Request
from robot.engine import spill

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CHANNEL_COUNTS = (1, 3, 4)
_DIMMEST_PEAK = 32
"""Images in 0..255 that all stay below this are more likely on some other scale."""
DARKEST_PEAK = 1 / 32
"""A set of images that all stay below this share of a stated range has another range."""
_OVERSHOOT = 0.1
"""Resampling filters overshoot the range, but by less than this share of it."""


def prepare_images(raw: Raw, request: Request, notes: list[str]) -> Array:
    """Return the images channels last, and as uint8 wherever that loses nothing."""
    if raw.decoded:
        return raw.images if raw.images.dtype == np.uint8 else _compact(raw.images, np.asarray)
    if raw.images.dtype.kind not in "buif":
        raise RobotError(f"{raw.source}: the images hold {raw.images.dtype} values, not numbers.")
    images = _channels_last(raw, request)
    limits.check_pixels(images.shape[1], images.shape[2], limits.MAX_IMAGE_PIXELS, raw.source)
    images = _unit_scale(images, raw, request, notes)
    if request.channels and (found := images.shape[3]) != request.channels:
        if request.channels not in (1, 3) or found not in _CHANNEL_COUNTS:
            fault = f"the images have {found} channels, but the model takes {request.channels}"
            raise MisfitError(f"{raw.source}: {fault}.")
        notes.append(f"Images were converted from {found} to {request.channels} channel(s).")
        images = spill.mapped(partial(to_channels, channels=request.channels), images)
    if request.size and images.shape[1:3] != request.size:
        have, want = "{}x{}".format(*images.shape[1:3]), "{}x{}".format(*request.size)
        if not request.resize_arrays:
            raise MisfitError(
                f"{raw.source}: the images are {have}, but the model takes {want}. Check --model "
                f"and --data, or pass --image-size {want} to resize them."
            )
        size, channels = request.size, images.shape[3]
        spill.check_room(len(images) * math.prod(size) * channels, raw.source)
        notes.append(f"Images were resized from {have} to {want}; the radius applies after that.")
        return spill.by_pieces(
            lambda rows: np.stack([resize(image, size, request) for image in images[rows]]),
            (len(images), *size, channels),
        )
    return images


def to_channels(images: Array, channels: int) -> Array:
    """Convert grey to colour or colour to grey. Alpha is dropped, as Keras drops it."""
    images = images[..., :3]
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return np.repeat(images, 3, axis=-1)
    return _like((images @ _LUMA)[..., None], images)


def resize(image: Array, size: tuple[int, int], request: Request | None = None) -> Array:
    """Resize as the model's preprocessor does, or else as Keras does: bilinear, not antialiased."""
    from scipy import ndimage

    if image.shape[:2] == size:
        return image
    if request and request.resizing:
        return _like(request.resizing.apply(image, size), image)
    zoom = (size[0] / image.shape[0], size[1] / image.shape[1])
    planes = [
        ndimage.zoom(plane, zoom, np.float32, order=1, mode="nearest", grid_mode=True)
        for plane in np.moveaxis(image, 2, 0)
    ]
    return _like(np.stack(planes, axis=2), image)


def _like(values: Array, original: Array) -> Array:
    if original.dtype == np.uint8:
        return np.asarray(np.rint(values).clip(0, 255), np.uint8)
    return np.asarray(values.clip(0, 1), np.float32)


def _channels_last(raw: Raw, request: Request) -> Array:
    images = raw.images
    if images.ndim == 2:
        height, width, channels = _unflatten(images.shape[1], raw, request)
        interleaved = images.reshape(-1, height, width, channels)
        planar = images.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        # CIFAR's rows hold one colour after another; the wrong reading looks like noise.
        is_planar = channels > 1 and _roughness(planar) < 0.9 * _roughness(interleaved)
        return planar if is_planar else interleaved
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4:
        raise RobotError(f"{raw.source}: an array of shape {images.shape} does not hold 2D images.")
    counts = (*_CHANNEL_COUNTS, request.channels)
    if images.shape[1] in counts and images.shape[3] not in counts:
        return images.transpose(0, 2, 3, 1)
    return images


def _roughness(images: Array) -> float:
    some = images[:256].astype(np.float32)
    return float(np.abs(np.diff(some, axis=1)).sum() + np.abs(np.diff(some, axis=2)).sum())


def _unflatten(values: int, raw: Raw, request: Request) -> tuple[int, int, int]:
    for size in (request.size, None):
        for channels in (request.channels or 1, 1, 3):
            height, width = size or (math.isqrt(values // channels),) * 2
            if height * width * channels == values:
                return height, width, channels
    if values == request.flat:
        return 1, values, 1
    raise RobotError(
        f"{raw.source}: rows of {values} values fit neither the model's input nor a square "
        "image. Check for extra columns, or state the shape with --image-size HEIGHTxWIDTH."
    )


def _unit_scale(images: Array, raw: Raw, request: Request, notes: list[str]) -> Array:
    lowest, highest = float(images.min()), float(images.max())
    if not math.isfinite(lowest + highest):
        row = int(spill.mapped(lambda some: np.isfinite(some).all(axis=(1, 2, 3)), images).argmin())
        raise RobotError(f"{raw.place(row)}: the image holds NaN or infinite pixels.")
    stated = request.data_range
    if not stated and lowest < 0 and (request.mean or request.std):
        notes.append("The arrays were already standardised; --mean and --std were undone first.")
        if {len(request.mean), len(request.std)} - {0, 1, images.shape[3]}:
            raise RobotError(f"--mean and --std need 1 or {images.shape[3]} values each.")
        std, mean = np.array(request.std or 1, np.float32), np.array(request.mean or 0, np.float32)
        images = spill.mapped(lambda some: some * std + mean, images)
        lowest, highest = float(images.min()), float(images.max())
        stated = request.input_range or ((0, 255) if highest > _DIMMEST_PEAK else (0, 1))
    low, high = stated or _find_range(images, lowest, highest, raw, request, notes)
    excess = max(low - lowest, highest - high) / (high - low)
    found = f"{raw.source}: pixels run from {lowest:.4g} to {highest:.4g}"
    if excess > _OVERSHOOT:
        raise RobotError(
            f"{found}, outside the stated {low:g}..{high:g}. Check --data-range, --mean and --std."
        )
    if excess > 1e-3:
        notes.append(f"{found}, and were clipped to {low:g}..{high:g}.")
    if (low, high) == (0, 255) and images.dtype == np.uint8:
        return images
    if highest - low < DARKEST_PEAK * (high - low) and request.data_range:
        notes.append(f"{found}, which is nearly black in {low:g}..{high:g}. Check --data-range.")

    def scaled(some: Array) -> Array:
        values = some.astype(np.float32)
        values -= low
        values /= high - low
        return values.clip(0, 1, out=values)

    return _compact(images, scaled)


def _find_range(
    images: Array, lowest: float, highest: float, raw: Raw, request: Request, notes: list[str]
) -> tuple[float, float]:
    if lowest >= -1e-3:
        if highest <= 1.001:
            return 0, 1
        if _DIMMEST_PEAK <= highest <= 255.01:
            return 0, 255
        if images.dtype == np.uint8:
            guess = f"{raw.source}: no pixel exceeds {highest:g}, and they were read as 0..255"
            rival, remedy = f"{highest:g} may be white", f"If so, pass --data-range 0 {highest:g}"
            notes.append(Doubt.of("the data's range", guess, rival, remedy))
            return 0, 255
        if images.dtype.kind in "ui" and 2**14 <= highest < 2**16:
            return 0, 65535
    else:
        for low, high in filter(None, (request.input_range, (-0.5, 0.5), (-1, 1))):
            within = low - 1e-3 <= lowest and highest <= high + 1e-3
            # 8-bit pixels leave their 256 levels behind, which proves the scale.
            some = (images[next(spill.pieces(images.shape))] - low) / (high - low)
            if within and ((low, high) == request.input_range or _is_8_bit(some)):
                notes.append(f"The stored pixels were read as {low:g}..{high:g}.")
                return low, high
    raise RobotError(
        f"{raw.source}: pixels run from {lowest:.4g} to {highest:.4g}, which is not 0..1, 0..255 "
        "or 0..65535, so a radius has no meaning yet. State the values of black and white with "
        "--data-range LOW HIGH, or, if the arrays are standardised, pass their --mean and --std."
    )


def _is_8_bit(images: Array) -> bool:
    levels = images * np.float32(255)
    return bool(np.abs(levels - np.rint(levels)).max() <= 0.07)  # float16 errs by up to 0.063.


def _compact(images: Array, scaled: Callable[[Array], Array]) -> Array:
    """Apply `scaled`, which brings images to 0..1, and return uint8 if that loses nothing."""
    if all(_is_8_bit(scaled(images[rows])) for rows in spill.pieces(images.shape)):
        return spill.mapped(lambda some: np.rint(scaled(some) * 255).astype(np.uint8), images)
    return spill.mapped(scaled, images)
