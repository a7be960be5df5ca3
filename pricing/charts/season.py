"""Charts of one played season: the seller's and rival's prices, and the posterior of the demand level."""

import pandas as pd

from pricing.charts.figure import Figure, Palette
from pricing.charts.lines import PERIOD_AXIS, AxisConfig, build_line_chart
from pricing.model.dynamics import Dynamics

RIVAL, RIVAL_COLOUR = "Competitor", "#9970ab"


def build_season_axis(horizon: int) -> AxisConfig:
    """Return the period axis for the whole `horizon`, padded so that the first and last points fit."""
    return PERIOD_AXIS._replace(domain=(0.5, horizon + 0.5))


def build_price_paths_chart(prices: pd.DataFrame, colours: Palette, dynamics: Dynamics, k: int, height: int) -> Figure:
    """Plot `prices` by period. With a rival, pass one player's rows, as it responds to each player separately."""
    rival_rows = prices.dropna(subset="rival_price").assign(player=RIVAL, price=lambda rows: rows["rival_price"])
    all_prices = pd.Series([*dynamics.price_grids[k], *dynamics.rival_prices[k]])
    padding = (all_prices.max() - all_prices.min() or 1) / 25
    x = build_season_axis(dynamics.horizon)
    y = AxisConfig("price", "Price", domain=(all_prices.min() - padding, all_prices.max() + padding))
    colours = (*colours, *[(RIVAL, RIVAL_COLOUR)] * bool(dynamics.has_rival[k]))
    return build_line_chart(
        prices.dropna(subset="price"), x, y, colours, "player", points=True, dashed=rival_rows, height=height
    )


def build_posterior_chart(posteriors: pd.DataFrame, player: tuple[str, str], horizon: int, height: int) -> Figure:
    """Plot the posterior of the demand level by period. `player` is (name, colour)."""
    true_level = pd.DataFrame(
        {"expected_level": posteriors["true_level"][:1], "label": f"True level, {posteriors['true_level'][0]:.2f}"}
    )
    x, y = PERIOD_AXIS._replace(domain=(0, horizon)), AxisConfig("expected_level", "Level of demand")
    return build_line_chart(
        posteriors.assign(player=player[0]), x, y, (player,), "player", points=True, levels=true_level, height=height
    )
