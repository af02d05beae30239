"""Users' text stays text: no control character in it reaches a terminal or a page."""

import unicodedata

_BIDI = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def plain(text: object) -> str:
    return "".join(
        ascii(char)[1:-1] if char in _BIDI or unicodedata.category(char) in ("Cc", "Cs") else char
        for char in str(text)
    )


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"
