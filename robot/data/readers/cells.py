"""What one cell of a table holds."""

import re

from robot.data.folders import is_image_name

_BETWEEN_PIXELS = str.maketrans("[](),;\n\t", "        ")
_SEVERAL_NUMBERS = re.compile(r"\s*(?:[-+]?\.?\d[\d.eE+-]*\s+){3}")


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def spaced(cell: str) -> str:
    """A list of numbers with only spaces between them: `[1, 2]` gives ` 1  2 `."""
    return cell.translate(_BETWEEN_PIXELS)


def holds_pixels(cell: str) -> bool:
    """Whether it holds a whole image as numbers, as FER2013 does."""
    return bool(_SEVERAL_NUMBERS.match(spaced(cell[:200])))


def holds_an_image(cell: str) -> bool:
    return is_image_name(cell) or holds_pixels(cell)
