"""Files that ship with the package."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["configs", "models"]) -> Path:
    """Find the folder: inside the package in a wheel, and beside the package in a checkout."""
    package = Path(__file__).parent.parent
    inside = package / "bundled" / folder
    return inside if inside.is_dir() else package.parent / folder
