"""Tables of estimates as aligned text and as LaTeX."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

import pandas as pd

from pricing.model.formatting import format_fixed

type Sections = dict[str, list[list[str]]]  # rows of cells, by scenario
_MAX_DECIMALS = 6
_GREEK_NAMES = ("alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "sigma", "tau")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\`{}"}
    # pdfLaTeX rejects these characters, which occur in formatted numbers and in generated scenario names.
    | {"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$"}
    | {letter: f"$\\{name}$" for letter, name in zip("αβγδεθλμστ", _GREEK_NAMES, strict=True)}
)


def format_sections(table: pd.DataFrame, columns: Mapping[str, str]) -> Sections:
    """Format each row's method, budget and `columns`. A column with `_low` and `_high` gets its interval."""
    estimate_columns, sections = [name for name in columns if f"{name}_low" in table], {}
    for scenario, rows in table.groupby("scenario", sort=False):
        decimals = _choose_decimals(rows, estimate_columns)
        sections[str(scenario)] = [
            [
                row["title"],
                f"{row['episodes']:,}",
                *(
                    _format_estimate(row, name, decimals) if name in estimate_columns else f"{row[name]:,}"
                    for name in columns
                ),
            ]
            for _, row in rows.iterrows()
        ]
    return sections


def _choose_decimals(rows: pd.DataFrame, columns: list[str]) -> int:
    """Return decimals for four digits of the largest estimate and, with up to two more, each interval's width."""
    largest = rows[columns].abs().max().max()
    decimals = 3 - math.floor(math.log10(largest)) if largest > 0 else 2
    widths = pd.concat([rows[f"{name}_high"] - rows[f"{name}_low"] for name in columns])
    if (widths > 0).any():
        decimals = min(max(decimals, -math.floor(math.log10(widths[widths > 0].min()))), decimals + 2)
    return min(max(decimals, 0), _MAX_DECIMALS)


def _format_estimate(row: pd.Series, column: str, decimals: int) -> str:
    value, low, high = (
        "" if pd.isna(row[name]) else format_fixed(row[name], decimals, signed=column == "difference")
        for name in (column, f"{column}_low", f"{column}_high")
    )
    return f"{value} [{low}, {high}]" if low else value or "n/a"


def format_text_table(table: pd.DataFrame, columns: Mapping[str, str], notes: Sequence[str]) -> str:
    """Return one aligned block per scenario, and then `notes`. `columns` maps column names to headers."""
    lines = []
    for scenario, body in format_sections(table, columns).items():
        rows = [["Method", "Episodes", *columns.values()], *([*map(_replace_controls, row)] for row in body)]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines.append(_replace_controls(scenario))
        for title, *cells in rows:
            lines.append("  ".join(["", title.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]))
        lines.append("")
    return "\n".join([*lines, *map(_replace_controls, notes), ""])


def format_latex_table(table: pd.DataFrame, columns: Mapping[str, str], notes: Sequence[str]) -> str:
    """Return a booktabs `tabular`, preceded by `notes` as comments. `columns` maps column names to headers."""
    header = ["Method", "Episodes", *columns.values()]
    lines = [f"% {_replace_controls(note)}" for note in (r"Requires \usepackage{booktabs}.", *notes)]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", " & ".join(header) + r" \\"]
    for scenario, rows in format_sections(table, columns).items():
        lines += [r"\midrule", rf"\multicolumn{{{len(header)}}}{{l}}{{\textit{{{escape_latex(scenario)}}}}} \\"]
        # `\quad` also prevents the previous `\\` from parsing a name's leading `[` or `*` as its argument.
        lines += [r"\quad " + " & ".join(map(escape_latex, row)) + r" \\" for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def escape_latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", _replace_controls(text).translate(_LATEX_ESCAPES))


def _replace_controls(text: str) -> str:
    """Replace line breaks and other control characters with spaces."""
    return "".join(" " if unicodedata.category(character) in ("Cc", "Zl", "Zp") else character for character in text)
