"""The ranking as an HTML table for a projector."""

from html import escape

import pandas as pd

from pricing.charts.palette import get_method_colour
from pricing.game.classroom.grading import compute_rank_keys
from pricing.game.classroom.room import Room
from pricing.model.formatting import NumberFormatter

DEFAULT_LEADER_COUNT = 6


def format_ranking_html(
    table: pd.DataFrame, room: Room, rank_column: str = "rank_by_reward", leader_count: int = DEFAULT_LEADER_COUNT
) -> str:
    """Return an HTML table of the top `leader_count` students and all methods."""
    format_money, is_method = NumberFormatter(room.scenario.dynamics).format_money, table["method"] != ""
    table = table.loc[compute_rank_keys(table)[rank_column].sort_values(kind="stable").index]
    visible_rows = table[is_method.reindex(table.index) | ((table["method"] == "").cumsum() <= leader_count)]
    with_turns = room.phase != "revealed" and not room.is_synchronous
    with_costs = visible_rows["cost_of_decisions"].notna().any()
    header = ["", "Player", *["Turns"] * with_turns, "Reward", *["Cost of decisions"] * bool(with_costs)]
    rows = []
    for row in visible_rows.itertuples():
        swatch = f'<span style="color:{get_method_colour(row.method, row.name)}">■</span> ' if row.method else ""
        cells = [
            "" if row.method else getattr(row, rank_column),
            f"{swatch}<bdi>{escape(row.name)}</bdi>",
            *[row.turns] * with_turns,
            format_money(row.reward),
        ]
        if with_costs:
            rank = f" <small>#{row.rank_by_decisions}</small>" * (room.phase != "revealed" and not row.method)
            cells.append("" if pd.isna(row.cost_of_decisions) else format_money(row.cost_of_decisions) + rank)
        rows.append(f'<tr class="{"method" * bool(row.method)}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>')
    return f'<table class="ranking"><tr>{"".join(f"<th>{name}</th>" for name in header)}</tr>{"".join(rows)}</table>'
