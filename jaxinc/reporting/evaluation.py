"""The page of `eval --report`: a table of scores, and a picture of each mistake."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.images import Picture
from jaxinc.errors import UserError
from jaxinc.reporting.crops import Crop, draw_crops
from jaxinc.reporting.tables import Table
from jaxinc.reporting.templates import render_page
from jaxinc.store.disk import require_ours, write_bytes
from jaxinc.utils.progress import track

MAX_CARDS = 100  # in a gallery, which keeps a page to a few megabytes

_SIGNATURE = rb'<meta name="generator" content="jaxinc eval">'


@dataclass(frozen=True, eq=False)
class Card:
    """One mistake: a part of an image, and a caption of a `title` and a `note`."""

    image: Picture
    crop: Crop
    title: str
    note: str


class Gallery(NamedTuple):
    """The mistakes of one kind."""

    title: str
    note: str
    cards: Sequence[Card]  # those to show, at most `MAX_CARDS`
    total: int  # with those that are not shown


def require_writable(page: Path) -> None:
    """Raise `UserError` unless `page` is free for a report, or is an earlier one."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report {page} is not the name of a web page: end it with .html")
    if os.path.islink(page):
        raise UserError(f"{page} is a link, which a report would replace: choose another name")
    require_ours(page, _SIGNATURE, "evaluation report")
    folder = next(parent for parent in page.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UserError(f"{folder} is not a folder that can be written to: choose another --report")


def write_page(
    page: Path, title: str, scores: Table, notes: Sequence[str], galleries: Sequence[Gallery]
) -> None:
    """Write one self-contained HTML file.

    Args:
        page: Its path. An existing file is replaced only if it is an earlier such page.
        title: Its heading.
        scores: A table whose last row has the totals.
        notes: The paragraphs under the table.
        galleries: The mistakes. Each image is decoded once, however many cards show it.
    """
    require_writable(page)
    by_image: dict[Picture, list[Card]] = {}
    for card in (card for gallery in galleries for card in gallery.cards):
        by_image.setdefault(card.image, []).append(card)
    jpegs = {}
    for image, cards in track(by_image.items(), "drawing", len(by_image)):
        pictures = draw_crops(image, [card.crop for card in cards])
        for card, picture in zip(cards, pictures, strict=True):
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=85, subsampling=0)
            jpegs[card] = jpeg.getvalue()
    html = render_page(
        "evaluation.html",
        title=title,
        scores=scores,
        notes=notes,
        galleries=galleries,
        jpegs=jpegs,
        names=_shorten_names([image.name for image in by_image]),
    )
    write_bytes(page, html.encode())


def _shorten_names(paths: Sequence[str]) -> dict[str, str]:
    """Each of `paths` without the folders that they all start with."""
    shared = os.path.commonprefix(list(paths)).rfind(os.sep) + 1  # noqa: RUF071, cut at a folder
    return {path: path[shared:] for path in paths}
