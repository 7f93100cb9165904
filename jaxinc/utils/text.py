"""Words and numbers as they are shown to people."""

import unicodedata
from collections.abc import Sequence

# Unicode's Bidi_Control characters, which reorder the text around them.
_DIRECTION_CONTROLS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_ESCAPED_CATEGORIES = "Cc", "Cs", "Zl", "Zp"  # controls, undecodable bytes and line separators


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 image` or `3 classes`."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}es" if noun.endswith(("s", "x")) else f"{count} {noun}s"


def list_names(names: Sequence[str]) -> str:
    """Join up to three names with commas, and shorten more to `cat and 7 more`."""
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"


def percent(fraction: float | None) -> str:
    """Format a fraction as `55.4%`, and None as `undefined`."""
    return "undefined" if fraction is None else f"{fraction:.1%}"


def points(mean: float | None, deviation: float | None) -> str:
    """Format two fractions in percent as `55.4 ± 1.2`, omitting either if it is None."""
    return " ± ".join(f"{100 * value:.1f}" for value in (mean, deviation) if value is not None)


def printable(text: str) -> str:
    """Escape what would keep `text` from printing as one line, in its own order."""
    return "".join(
        ascii(c)[1:-1]
        if c in _DIRECTION_CONTROLS or unicodedata.category(c) in _ESCAPED_CATEGORIES
        else c
        for c in text
    )
