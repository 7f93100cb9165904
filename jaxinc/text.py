"""Words and numbers as they are shown to people."""

import unicodedata


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def percent(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{fraction:.1%}"


def points(mean: float | None, deviation: float | None) -> str:
    """Fractions in percent, as `55.4 ± 1.2`, without what is undefined."""
    return " ± ".join(f"{100 * value:.1f}" for value in (mean, deviation) if value is not None)


def printable(text: str) -> str:
    """One line that cannot steer a terminal: control characters and stray bytes are escaped."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
