"""Fonts for class names in pictures. Pillow's default font has little beyond ASCII."""

from functools import lru_cache

import PIL.ImageFont
from matplotlib.font_manager import findfont, fontManager, get_font

# Matplotlib brings the first, which lacks Chinese, Japanese and Korean. The others have those, and
# come with Linux, macOS or Windows.
_FAMILIES = (
    *("DejaVu Sans", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


def families() -> list[str]:
    """Return the installed font families among the preferred ones, in order of preference."""
    installed = fontManager.get_font_names()
    return [name for name in _FAMILIES if name in installed]


@lru_cache(maxsize=256)
def font_for(text: str, size: int) -> PIL.ImageFont.FreeTypeFont:
    """Load the first of `families()` that covers the most of `text`, at `size` pixels."""

    def count_glyphs(path: str) -> int:
        return sum(bool(get_font(path).get_char_index(ord(letter))) for letter in text)

    return PIL.ImageFont.truetype(max(map(findfont, families()), key=count_glyphs), size)
