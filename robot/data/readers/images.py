"""Many image files as one array, with a warning about whatever decoding changes or loses."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.files import muted_stderr
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.data import limits
from robot.data.dataset import Raw, RawSplits, Request
from robot.data.pixels import DARKEST_PEAK, resize, to_channels
from robot.data.readers import pictures
from robot.data.readers.file_cache import cached_rows
from robot.data.readers.pictures import STATE_THE_RANGE, Picture, Traits
from robot.engine import spill

_MOST_OVERSIZE = 4
_TRANSPARENCY = (
    "Pass --transparency white or black for a background, mask to read the transparency as the "
    "image, or drop to ignore it"
)


def decode_files(raws: RawSplits, request: Request) -> RawSplits:
    """Decode the splits that list files, all to one size and number of channels."""
    listed = {split: raw for split, raw in raws.items() if raw.are_files}
    request.ledger.use(file for raw in listed.values() for file in raw.files())
    if not listed:
        return raws
    traits_of = partial(pictures.traits, upright=request.upright)
    own = {
        split: cached_rows(list(raw.images), traits_of, ("traits", request.upright))
        for split, raw in listed.items()
    }
    files = np.concatenate([raw.images for raw in listed.values()])
    traits = Traits(*np.concatenate(list(own.values())).T)
    shaped = _with_shape(request, traits, next(iter(listed.values())).source)
    notes = _notes(files, traits, shaped, size_is_free=not request.size)
    raws = dict(raws)
    for split, raw in listed.items():
        images, all_notes = _decoded(raw, Traits(*own[split].T), shaped), raw.notes + notes
        paths = [str(one) if isinstance(one, Path) else "" for one in raw.images]
        raws[split] = replace(
            raw, images=images, are_files=False, paths=paths, decoded=True, notes=all_notes
        )
    return raws


def _with_shape(request: Request, traits: Traits, source: str) -> Request:
    """Fill in the size and channels that the model leaves free."""
    sizes = Counter(zip(traits.height.tolist(), traits.width.tolist(), strict=True))
    size = request.size or max(sizes, key=lambda size: (sizes[size], size))
    if request.resizing and not request.size:
        # Files of one size reach the preprocessor as they are, unless they are far too large.
        is_modest = math.prod(size) <= _MOST_OVERSIZE * math.prod(request.resizing.size)
        size = size if len(sizes) == 1 and is_modest else request.resizing.size
    channels = request.channels or (3 if traits.is_colour.any() else 1)
    if request.flat and not request.channels:
        channels = 3 if request.flat == 3 * math.prod(size) else 1
    if channels not in (1, 3, 4):
        raise RobotError(f"The model takes {channels} channels, which image files cannot supply.")
    limits.check_pixels(size[0], size[1], limits.MAX_IMAGE_PIXELS, f"{source} (see --image-size)")
    spill.check_room(sizes.total() * math.prod(size) * channels, source)
    return replace(request, size=size, channels=channels)


def _notes(files: Array, traits: Traits, request: Request, size_is_free: bool) -> tuple[str, ...]:
    def those(flags: Array) -> str:
        return f"{flags.sum():,} of {len(files):,} images, such as {files[flags.argmax()]},"

    assert request.size
    notes, (height, width) = [], request.size
    if resized := int(((traits.height != height) | (traits.width != width)).sum()):
        chosen = " (the commonest size; --image-size sets another)" if size_is_free else ""
        chosen = " as the model's preprocessor resizes" if request.resizing else chosen
        notes.append(
            f"{resized:,} of {len(files):,} images were resized to {height}x{width}{chosen}; "
            "the radius applies after that."
        )
    if traits.is_turned.any():
        notes.append(
            f"{those(traits.is_turned)} were turned upright by their EXIF tag. Keras' loader does "
            "not turn them, so the model may meet them otherwise in use."
        )
    if traits.has_ignored_turn.any():
        notes.append(
            f"{those(traits.has_ignored_turn)} have an EXIF rotation, which is ignored as Keras' "
            "loader ignores it. If the model's own loader turns them, pass --upright."
        )
    if traits.has_frames.any():
        notes.append(f"{those(traits.has_frames)} have several frames. Only the first is used.")
    if request.channels != 4 and not request.transparency and traits.is_transparent.any():
        if traits.is_all_alpha.mean() >= 0.25:
            raise RobotError(
                f"{those(traits.is_all_alpha)} are drawn in their alpha channel alone, and are "
                f"blank without it. {_TRANSPARENCY}."
            )
        guess = f"{those(traits.is_transparent)} have an alpha channel, dropped as Keras drops it"
        rival = "The model may be used to a background behind them"
        notes.append(Doubt.of("transparency", guess, rival, _TRANSPARENCY))
    return tuple(notes)


def _keras_decoder() -> pictures.Decoder | None:
    """Return Keras' decoder. Pillow's pixels differ for JPEG, for colour as grey, and palettes."""
    if not engine.is_installed("tensorflow"):
        return None
    engine.start()
    with muted_stderr():
        from robot.engine.tensorflow_decoding import decode
    return decode


def _decoded(raw: Raw, traits: Traits, request: Request) -> Array:
    size, channels, stated = request.size, request.channels, request.data_range
    assert size
    assert channels
    is_scaled = stated not in (None, (0, 255))
    as_floats = bool(traits.is_deep.any() or is_scaled or (stated and traits.is_deep_colour.any()))
    decoder = None if request.upright else _keras_decoder()

    def one(picture: Picture) -> Array:
        pixels = pictures.pixels(picture, request, decoder)
        pixels = resize(pixels if channels == 4 else to_channels(pixels, channels), size, request)
        return pixels / np.float32(255) if as_floats and pixels.dtype == np.uint8 else pixels

    purpose: tuple[object, ...] = size, channels, stated, request.transparency, as_floats
    purpose = *purpose, request.upright, decoder is None
    purpose = (*purpose, request.resizing.rule) if request.resizing else purpose
    images = cached_rows(
        list(raw.images), one, purpose, partial(request.on_progress, "decoding images")
    )
    rows = np.flatnonzero(traits.is_deep | traits.is_deep_colour | is_scaled)
    peak = max((float(images[row, ..., :3].max()) for row in rows), default=np.inf)
    peak /= 1 if as_floats else 255
    if peak < (DARKEST_PEAK if stated else 0.25):
        scale = "the stated range" if stated else "their type's range"
        raise RobotError(
            f"In {raw.images[rows[0]]} and the images like it, no pixel exceeds {peak:.1%} of "
            f"{scale}, so they would be black. {STATE_THE_RANGE}, such as 0 4095 for 12 bits."
        )
    return images
