"""How numbers and users' text are written, in every format."""

import shlex
import unicodedata
from collections.abc import Sequence
from pathlib import Path

_BIDI = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def plain(text: object) -> str:
    """Escape control characters, so that none in the user's text reaches a terminal or a page."""
    if str(text).isprintable():
        return str(text)
    return "".join(
        ascii(char)[1:-1] if char in _BIDI or unicodedata.category(char) in ("Cc", "Cs") else char
        for char in str(text)
    )


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def span(interval: tuple[float, float]) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def bounded(share: float, interval: tuple[float, float]) -> str:
    return f"{percent(share)} ({span(interval)})"


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def estimate(mean: float | None, span: tuple[float, float] | None, is_share: bool = True) -> str:
    """Write a mean over seeds with its interval: a share as `77.5±1.2`, and a count as `310±12`."""
    if mean is None:
        return "n/a"
    if is_share and span == (0, 1):
        return f"{100 * mean:.1f} (0 to 100)"
    # An interval is cut at 0 and 100%, and the longer side shows what it was before that.
    parts = [mean, max(mean - span[0], span[1] - mean)] if span else [mean]
    return "±".join(f"{100 * part:.1f}" if is_share else f"{part:.0f}" for part in parts)


def class_name(names: Sequence[str], answer: int) -> str:
    """Name a model's answer, which is -1 if its output was NaN."""
    return names[answer] if 0 <= answer < len(names) else "no class"


def tensorboard_command(folder: Path | str) -> str:
    return f"tensorboard --logdir {shlex.quote(str(folder))}"
