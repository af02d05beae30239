"""Files that ship with the package."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["configs", "models"]) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
