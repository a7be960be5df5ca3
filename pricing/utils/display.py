"""Text and HTML representations of a value, as a heading and a short table."""

from html import escape
from typing import NamedTuple

MAX_ROWS = 6


class DisplaySummary(NamedTuple):
    heading: str
    rows: dict[str, str]
    notes: tuple[str, ...] = ()


class Displayable:
    def get_display_summary(self) -> DisplaySummary:
        raise NotImplementedError

    def __repr__(self) -> str:
        heading, rows, notes = self.get_display_summary()
        return "\n".join([heading, *(f"{name:19} {value}" for name, value in rows.items()), *filter(None, notes)])

    def _repr_html_(self) -> str:
        heading, rows, notes = self.get_display_summary()
        align_left = 'style="text-align:left"'
        cells = (
            f"<tr><th {align_left}>{escape(name)}</th><td {align_left}>{escape(value)}</td></tr>"
            for name, value in rows.items()
        )
        notes_html = "".join(f"<p>{escape(note)}</p>" for note in notes if note)
        # These CSS classes prevent MathJax from rendering text between dollar signs.
        opening_tag = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening_tag}<b>{escape(heading)}</b><table>{''.join(cells)}</table>{notes_html}</div>"


def truncate_rows(rows: dict[str, str], plural_noun: str) -> dict[str, str]:
    return dict(list(rows.items())[:MAX_ROWS]) | (
        {f"More {plural_noun}": f"{len(rows) - MAX_ROWS:,}"} if len(rows) > MAX_ROWS else {}
    )
