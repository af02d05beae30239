"""Size limits, checked before anything is unpacked."""

import psutil

from robot.errors import RobotError

MAX_FILE_PIXELS = 80_000_000
"""Of one image file, before it is resized."""
MAX_IMAGE_PIXELS = 2048 * 2048
"""Of one image as the model takes it."""


def fits_in_memory(size: int) -> bool:
    return bool(size <= psutil.virtual_memory().available)


def check_memory(size: int, source: object) -> None:
    """Refuse data that, with one working copy, would not fit in free memory."""
    free = psutil.virtual_memory().available
    if 2 * size > free:
        raise RobotError(
            f"{source} unpacks to {size / 1e9:,.1f} GB, and the limit is half of the "
            f"{free / 1e9:,.1f} GB of free memory. Use fewer or smaller images."
        )


def check_pixels(height: int, width: int, limit: int, source: object) -> None:
    if height * width > limit:
        raise RobotError(
            f"{source}: an image of {height}x{width} exceeds the limit of {limit:,} pixels. "
            "Scale the images down."
        )
