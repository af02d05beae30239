"""An image file gives its right pixels, or a message that names it."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.engine import keras
from robot.settings import files
from robot.settings.schema import Settings
from tests.data.test_bad_data import refused
from tests.data.test_formats import X, same
from tests.data.test_layouts import left_out, picture
from tests.helpers import ROOT

PAIR, LABELS = X[:2, :8, :5], np.arange(2)


def places(suffix):
    for label in LABELS:
        Path("set", str(label)).mkdir(parents=True, exist_ok=True)
        yield Path("set", str(label), f"a{suffix}"), PAIR[label]


@pytest.mark.parametrize("suffix", [".tga", ".qoi", ".jp2"])
def test_formats_that_only_pillow_reads(suffix):
    for path, pixels in places(suffix):
        picture(path, pixels)
    same("set", (PAIR, LABELS))


def test_avif_and_files_without_a_telling_suffix_are_read_and_others_are_counted():
    for path, pixels in places(".avif"):
        picture(path, pixels)
        Image.fromarray(pixels).save(path.with_name("download"), "png")
        path.with_suffix(".heic").write_bytes(b"\0\0\0\x18ftypheic")
    found = load_dataset("set", Request())
    assert (len(found.given[None]), left_out(found)) == (4, [(2, "image")])
    assert "0/a.heic" in found.notes[0]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_an_image_drawn_in_its_alpha_channel(mode):
    for path, pixels in places(".png"):
        picture(path, np.dstack([0 * pixels[..., : len(mode) - 1], pixels[..., 0]]))
    refused("set", "set/0/a.png", "alpha channel", "--transparency")
    same("set", (PAIR[..., 0], LABELS), transparency="mask", channels=1)
    same("set", (255 - PAIR[..., 0], LABELS), transparency="white", channels=1)


def test_other_transparency_is_dropped_with_a_warning():
    for path, pixels in places(".png"):
        picture(path, np.dstack([pixels, pixels[..., 0]]))
    [doubt] = same("set", (PAIR, LABELS)).notes
    assert "--transparency" in doubt
    assert not same("set", (PAIR, LABELS), transparency="drop").notes


def write_deep_png(path, pixels):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    about = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 16, 2, 0, 0, 0)
    parts = chunk(b"IHDR", about), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".png", write_deep_png),
        (".tif", tifffile.imwrite),
        (".tif", lambda path, pixels: tifffile.imwrite(path, pixels, compression="zlib")),
    ],
)
def test_sixteen_bits_in_colour(suffix, write):
    for path, pixels in places(suffix):
        write(path, pixels.astype(np.uint16) * 16)
    same("set", (PAIR, LABELS), data_range=(0, 16 * 255))
    refused("set", f"set/0/a{suffix}", "--data-range")


def test_a_range_that_would_make_every_image_black():
    for path, pixels in places(".png"):
        picture(path, pixels)
    refused("set", "set/0/a.png", "would be black", data_range=(0, 65535))


@pytest.mark.parametrize(
    ("suffix", "orientation", "mode"),
    [
        (".tif", 2, "RGB"),
        (".tif", 6, "L"),
        (".tif", 8, "RGB"),
        (".png", 3, "L"),
        (".png", 5, "RGB"),
    ],
)
def test_an_exif_rotation_is_followed_on_request_and_said(suffix, orientation, mode):
    upright = []
    for path, pixels in places(suffix):
        image = Image.fromarray(pixels).convert(mode)
        image.getexif()[0x0112] = orientation
        image.save(path, exif=image.getexif())
        upright.append(np.asarray(ImageOps.exif_transpose(image)))
    [note] = same("set", (np.stack(upright), LABELS), upright=True).notes
    assert "2 of 2 images" in note
    assert "EXIF" in note


def by_keras(size=(8, 5), colours="rgb"):
    files = keras.utils.image_dataset_from_directory(
        "set", image_size=size, color_mode=colours, shuffle=False, verbose=False
    )
    return next(files.as_numpy_iterator())[0].astype(np.uint8), LABELS


def test_an_exif_rotation_is_ignored_as_keras_ignores_it_whatever_the_cache_holds():
    upright = []
    for path, pixels in places(".jpg"):
        (exif := Image.Exif())[0x0112] = 6
        Image.fromarray(pixels).save(path, exif=exif)
        upright.append(np.asarray(ImageOps.exif_transpose(Image.open(path))))
    expected = by_keras()
    for size in (None, (8, 5)):
        load_dataset("set", Request(size=size, upright=True))
        [note] = same("set", expected, size=size).notes
        assert "--upright" in note
    same("set", (np.stack(upright), LABELS), upright=True)


@pytest.mark.parametrize(
    ("suffix", "mode", "options", "colours"),
    [
        (".jpg", "RGB", {"quality": 95}, "rgb"),
        (".jpg", "RGB", {}, "grayscale"),
        (".jpg", "CMYK", {}, "rgb"),
        (".png", "RGB", {}, "grayscale"),
        (".gif", "P", {"transparency": 0}, "rgb"),
    ],
)
def test_files_have_the_pixels_of_keras_own_loader(suffix, mode, options, colours):
    for path, pixels in places(suffix):
        Image.fromarray(pixels).quantize(8).convert(mode).save(path, **options)
    same("set", by_keras(colours=colours), channels=3 if colours == "rgb" else 1)


def test_a_run_of_an_earlier_release_keeps_its_files_upright():
    earlier = files.read_config(ROOT / "tests/fixtures/release-2/evaluate/config.yaml")
    Path("new.yaml").write_text(files.dump(Settings.parse({}), "evaluate"))
    assert (earlier["upright"], files.read_config(Path("new.yaml"))["upright"]) == (True, False)


def test_further_frames_are_said_to_be_unused():
    for path, pixels in places(".tif"):
        Image.fromarray(pixels).save(path, append_images=[Image.fromarray(~pixels)], save_all=True)
    assert "several frames" in same("set", (PAIR, LABELS)).notes[0]
