"""A font draws one and the same box for letters that it lacks, so two names then look alike."""

import numpy as np
import pytest
from fontTools.ttLib import TTFont
from matplotlib.font_manager import findfont, fontManager

from jaxinc.data.images import ArrayImage
from jaxinc.reporting import drawing, figures, fonts


def chart(name):
    return figures.plot_heat_map([name], ["1"], np.ones((1, 1)), "step", "%").png


def label(name):
    """Only the black letters: the colour behind them depends on the name."""
    fonts.font_for.cache_clear()
    white = ArrayImage(np.full((60, 2000, 3), 255, np.uint8), "white")
    return (drawing.draw_boxes(white, [(name, None, (0, 0, 200, 59))]).max(2) == 0).tobytes()


@pytest.mark.parametrize("picture", [chart, label])
def test_names_keep_their_letters(picture, tmp_path, monkeypatch):
    font = TTFont(findfont("DejaVu Sans"))  # renamed, and with a shape for each of two words
    for record in font["name"].names:
        record.string = "Noto Sans CJK JP"
    font.getBestCmap().update({ord("猫"): "C", ord("犬"): "D"})
    font["cmap"].tables = [font["cmap"].getcmap(3, 10)]
    font.save(tmp_path / "font.ttf")
    own = [entry for entry in fontManager.ttflist if entry.name.startswith("DejaVu")]
    monkeypatch.setattr(fontManager, "ttflist", own)

    assert len({picture(name) for name in "éñжα"}) == 4
    assert picture("猫") == picture("犬")
    fontManager.addfont(tmp_path / "font.ttf")
    assert picture("猫") != picture("犬")
