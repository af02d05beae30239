"""Size limits, checked before anything is unpacked."""

import psutil

from robot.errors import RobotError

MAX_FILE_PIXELS = 80_000_000
"""Of one image file, before it is resized."""
MAX_IMAGE_PIXELS = 2048 * 2048
"""Of one image as the model takes it."""


def check_memory(size: int, source: object) -> None:
    """For formats that are read whole, with one working copy."""
    free = psutil.virtual_memory().available
    if 2 * size > free:
        raise RobotError(
            f"{source} unpacks to {size / 1e9:,.1f} GB, and the limit is half of the "
            f"{free / 1e9:,.1f} GB of free memory. As .npy, .npz or HDF5 it may be larger."
        )


def check_pixels(height: int, width: int, limit: int, source: object) -> None:
    if height * width > limit:
        raise RobotError(
            f"{source}: an image of {height}x{width} exceeds the limit of {limit:,} pixels. "
            "Scale the images down."
        )
