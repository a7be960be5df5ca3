"""Played seasons as tidy tables: the player's and rival's prices, and the posterior of the demand level."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from pricing.game.season import Game

BAND_QUANTILES = (0.05, 0.95)


def build_price_trajectories(games: Mapping[str, Game], k: int) -> pd.DataFrame:
    """Return a row per player and period in which typology `k` has stock. `rival_price` is NaN without a rival."""
    rows = [
        (player, state.period, game.scenario.dynamics.prices[k, action[0, k]], state.rival_price[0, k], *sales)
        for player, game in games.items()
        for state, action, transition, _ in game.turns
        if state.stock[0, k] and (sales := (transition.sold[0, k], transition.next_states.stock[0, k]))
    ]
    return pd.DataFrame(rows, columns=["player", "period", "price", "rival_price", "sold", "stock_left"])


def build_posterior_trajectory(game: Game) -> pd.DataFrame:
    """Return the level's posterior mean and 90% credible interval after each period, given the true demand curve."""
    mdp = game.scenario.world
    states = [mdp.dynamics.make_initial_states(), *(turn.transition.next_states for turn in game.turns)]
    shape, rate = np.vstack([state.get_summary(mdp.posterior) for state in states]).T
    low, high = (gammaincinv(shape, quantile) / rate for quantile in BAND_QUANTILES)
    columns = {"period": np.arange(len(states)), "expected_level": shape / rate, "low": low, "high": high}
    return pd.DataFrame(columns).assign(true_level=game.level)
