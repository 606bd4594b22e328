"""Pieces of HTML. Every text that goes in is escaped here."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ftalign.io.images import Picture, read_colour

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CELL = "text-align:left;padding:2px 14px 2px 0;vertical-align:top"
LABELLED, FITTED = (40, 220, 90), (255, 60, 200)
THUMBNAIL, NUMBERS_SHOWN = 300, 40


def _row(cells: Iterable[object], tag: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="{CELL}">{escape(str(cell))}</{tag}>' for cell in cells) + "</tr>"


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return f"<table>{_row(header, 'th') if header else ''}{''.join(_row(row, 'td') for row in rows)}</table>"


def first_rows(header: Sequence[str], rows: Sequence[Iterable[object]], total: int) -> str:
    """A table of some of `total` rows, which counts the others."""
    return (table(header, rows) if rows else "") + (f"<p>and {total - len(rows)} more</p>" if total > len(rows) else "")


def facts(title: str, lines: Mapping[str, str]) -> str:
    return f"<p><b>{escape(title)}</b></p>{table((), lines.items())}"


def _image(content: BytesIO, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{b64encode(content.getvalue()).decode()}"
    return f'<img style="max-width:100%" alt="{escape(description)}" src="{source}">'


def plot(figure: Figure, description: str) -> str:
    figure.savefig(content := BytesIO(), format="png", dpi=96)
    return _image(content, "png", description)


def thumbnail(picture: Picture, caption: str, labelled: np.ndarray, fitted: np.ndarray | None = None) -> str:
    """The part of a picture round (K, 2) numbered labels, with a line from each to its fitted point."""
    from PIL import ImageDraw  # It loads the fonts' library, which a call has no use for.

    both = labelled if fitted is None else np.concatenate([labelled, fitted])
    low, high = np.nanmin(both, 0), np.nanmax(both, 0)
    half = np.maximum(high - low, 0.6 * (high - low).max()) / 2 + 0.12 * (high - low).max() + 4
    (left, top), (right, bottom) = (np.rint((low + high) / 2 + side * half).astype(int).tolist() for side in (-1, 1))
    pixels = read_colour(picture).cpu().numpy()
    zoom, whole = THUMBNAIL / max(right - left, bottom - top), Image.fromarray(pixels.reshape(pixels.shape[-3:]))
    size = round((right - left) * zoom), round((bottom - top) * zoom)
    if right - left > 3 * max(whole.size):  # A lost fit must not cost a huge canvas.
        view = whole.transform(size, Image.Transform.EXTENT, (left, top, right, bottom))
    else:
        view = whole.crop((left, top, right, bottom)).resize(size, Image.Resampling.BICUBIC)
    pen, radius = ImageDraw.Draw(view), 2.6 if len(labelled) < 30 else 1.3
    places = [
        ((points - (left, top) + 0.5) * zoom - 0.5).tolist() for points in np.split(both, len(both) // len(labelled))
    ]
    for number, pair in enumerate(zip(*places, strict=True)):
        if np.isnan(pair[0]).any():
            continue
        shown = [(x, y) for x, y in pair if not np.isnan(x)]
        pen.line(shown, "white")
        for (x, y), colour, reach in zip(shown, (LABELLED, FITTED), (1.5 * radius, radius), strict=False):
            pen.ellipse((x - reach, y - reach, x + reach, y + reach), colour)
        if number % -(-len(labelled) // NUMBERS_SHOWN) == 0:
            pen.text(shown[0], f" {number}", "white", anchor="lb", stroke_width=1, stroke_fill="black")
    view.save(content := BytesIO(), "JPEG", quality=88, subsampling=0)
    style = f"display:inline-block;vertical-align:top;margin:4px;max-width:{THUMBNAIL}px;overflow-wrap:anywhere"
    return (
        f'<figure style="{style}">{_image(content, "jpeg", caption)}<figcaption>{escape(caption)}</figcaption></figure>'
    )
