"""The pieces of the page. A model's names are text, so every value passes through `escaped`."""

import html
from collections.abc import Sequence

from .text import printable

ROWS = 20  # of one table; the JSON report has all
_ITEMS = 200


def escaped(value: object, most: int = 2000) -> str:
    text = str(value)
    if len(text) > most:
        text = text[: most - 1] + "…"
    return html.escape(printable(text))


def table(titles: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
    """The cells are markup. `total` counts the rows that the caller has left out too."""
    heading = "".join(f"<th>{title}" for title in titles)
    body = "".join("<tr>" + "".join(f"<td>{cell}" for cell in row) for row in rows[:ROWS])
    return f"<table><tr>{heading}{body}</table>{_rest(max(total, len(rows)) - ROWS)}"


def bullets(lines: Sequence[str], most: int = _ITEMS) -> str:
    items = "".join(f"<li>{escaped(line)}" for line in lines[:most])
    return f"<ul>{items}</ul>{_rest(len(lines) - most)}"


def names(all_names: Sequence[str], most: int = 3) -> str:
    shown = escaped(", ".join(all_names[:most]), 300)
    if len(all_names) <= most:
        return shown
    return f"{shown} <span class=faint>and {len(all_names) - most:,} more</span>"


def bar(share: float, label: str) -> str:
    """`share` is how much of it is filled."""
    width = max(0.0, min(1.0, share))
    return f'<span class=figures><span class=gauge><span style="width:{width:.0%}"></span></span>{label}</span>'


def _rest(count: int) -> str:
    if count <= 0:
        return ""
    return f"<p class=faint>and {count:,} more, which the JSON report lists</p>"
