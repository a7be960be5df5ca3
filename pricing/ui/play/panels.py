"""The game's controls, scoreboard and debrief."""

import time
from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd
import streamlit as st

from pricing.charts import palette, season
from pricing.charts.bundle import ChartBundle
from pricing.charts.lines import PERIOD_AXIS, AxisConfig, build_line_chart
from pricing.charts.palette import PLAYER_COLOUR
from pricing.editing.naming import get_table_label
from pricing.game import messages, trajectories
from pricing.game.debrief import build_debrief as debrief_of
from pricing.game.season import PLAYER, Game, build_comparison_table
from pricing.model.formatting import NumberFormatter
from pricing.runs.results import Result
from pricing.ui.play.commands import SEASON_INPUT_NAME, get_play_state, render_command_button
from pricing.ui.shared import controls, inputs, toolbar
from pricing.ui.shared.session import Session, get_session
from pricing.ui.shared.sidebar import render_seed_input
from pricing.ui.shared.widgets import escape_markdown, render_bundle, render_table, render_table_footer
from pricing.views import paths
from pricing.views.context import add_context_columns
from pricing.views.effects import format_demand_level

AUTOPLAY_SECONDS = 0.7
HEIGHT, STACKED_HEIGHT = 300, 170


def render_scoreboard(game: Game) -> None:
    metrics = messages.build_scoreboard(game)
    items_html = "".join(f"<p>{escape(label)} <b>{escape(value)}</b></p>" for label, value in metrics.items())
    st.html(f'<div class="scoreboard">{items_html}</div>')


def render_price_controls(game: Game) -> None:
    scenario, state, formatter = game.scenario, game.state, NumberFormatter(game.scenario.dynamics)
    lowest, highest = state.action_bounds
    play_state = get_play_state()
    state_key = play_state.state_key
    with st.grid(2 if scenario.dynamics.typology_count > 2 else 1, min_column_width=150, gap="xsmall"):
        for k, grid in enumerate(scenario.dynamics.price_grids):
            name = escape_markdown(messages.format_price_label(game, k))
            allowed = {formatter.format_price(k, grid[p]): p for p in range(lowest[0, k], highest[0, k] + 1)}
            selected_price = formatter.format_price(k, grid[game.pending_action[k]])
            if not state.stock[0, k] or len(allowed) == 1:
                suffix = ", by the rules" * (len(grid) > 1)
                st.markdown(f"{name}: **{selected_price}**{suffix}" if state.stock[0, k] else f"{name}: **sold out**")
                continue

            def select_price(price: str, k: int = k, allowed: dict[str, int] = allowed) -> None:
                play_state.select_price(state_key, k, allowed[price])

            help_text = "A lower price never sells less to the same customers."
            help_text += " The price rules allow no others now." * (len(allowed) < len(grid))
            inputs.render_bound_widget(
                st.select_slider,
                name,
                f"price_{k}",
                selected_price,
                select_price,
                options=list(allowed),
                help=help_text,
            )
    render_command_button(
        f"Sell in period {state.period}",
        "sell",
        lambda current_game, _: current_game.play_turn(current_game.pending_action),
        type="primary",
        width="stretch",
        help="Open the shop for one period.",
    )
    if game.turns:
        st.session_state["last_played"] = game
        st.markdown(_format_last_turn(game))
    elif (last_game := st.session_state.get("last_played")) and last_game.turns and not last_game.is_over:
        st.markdown(
            f"This is a new season. Your last one is kept, "
            f"at period {last_game.state.period}: undo the edit, or go Back."
        )
    else:
        st.markdown("Set your price, and sell.")
    if terms := messages.format_game_terms(game):
        st.caption(escape_markdown(terms))


def _format_last_turn(game: Game) -> str:
    player = game.turns[-1].chosen_by
    return messages.format_last_turn(
        game, "you" if player == PLAYER else f"{escape_markdown(player)}, playing for you,", "**{}**".format
    )


def render_debrief(game: Game, optimal: Result, table_container: Any) -> None:
    """Render the reward decomposition, with its per-period table in `table_container`."""
    formatter, decomposition = NumberFormatter(game.scenario.dynamics), debrief_of(game, optimal)
    rounded, format_money = decomposition.round_terms(formatter.decimals), formatter.format_money
    decision_count = max(1, sum(bool(turn.state.stock.any()) for turn in game.turns))
    decisions = rounded.periods.head(decision_count)
    costs = decisions.groupby("chosen_by", sort=False)["expected_cost"].agg(["sum", "size"])
    possessives = {player: "your" if player == PLAYER else escape_markdown(f"{player}'s") for player in costs.index}
    cost_summary = " and ".join(
        f"{possessives[player]} {count} decision{'s' * (count > 1)} cost **{format_money(cost)}**"
        for player, cost, count in costs.itertuples()
    )
    st.subheader(
        f"{'Your reward' if game.player == PLAYER else 'Reward, with help'}: {format_money(rounded.reward)}",
        anchor=False,
    )
    st.markdown(
        f"{escape_markdown(optimal.title)} expects **{format_money(rounded.optimal_value)}**. "
        f"On average {cost_summary}, and luck gave "
        f"**{format_money(rounded.noise, signed=True)}**."
        + f" The stock sold out in period {decision_count}." * (decision_count < len(game.turns))
        + " Rewards are after unit costs." * bool(game.scenario.dynamics.unit_cost.any())
        + " Rewards are discounted to period 1." * (game.scenario.discount < 1)
        + " The split is an estimate." * (not decomposition.exact)
    )
    if game.scenario.world.has_latent_level:
        st.markdown(f"{format_demand_level(game.level)} That counts as luck.")
    with table_container:
        render_table(decisions, expected_cost=format_money)
        render_table_footer(
            "A cost is the expected reward lost against the best price in that state.",
            "debrief",
            lambda: add_context_columns(
                decomposition.periods, [optimal], season=game.season, exact=decomposition.exact
            ),
        )


def render_season_controls(session: Session, game: Game, results: Sequence[Result]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text = "Everyone with the same number meets the same customers, as does the explorer. It is also the seed."
        render_seed_input(session, "Season number", SEASON_INPUT_NAME, help=help_text, width=150)
        titles = {controls.get_method_key(result.name): result.title for result in results}
        help_text = "The method that Step and Autoplay let choose."
        guide_key = controls.render_select("Step follows", "guide", titles, help_text, width=170)
        followed_result = results[list(titles).index(guide_key)]

    def follow_guide(current_game: Game, current_results: Sequence[Result]) -> None:
        # A newly typed season number is also a new seed, for which a learner has another policy.
        matches = (result for result in current_results if result.name == followed_result.name)
        current_game.follow_policy(next(matches, followed_result))

    with st.container(horizontal=True, vertical_alignment="center"):
        render_command_button(
            "Step",
            "step",
            follow_guide,
            disabled=game.is_over,
            icon=":material/skip_next:",
            help=f"Let {escape_markdown(followed_result.title)} play one period for you.",
        )
        _render_restart_button(game)
        if game.is_over:
            session.private_view.pop("autoplay", None)
        help_text = f"Let {escape_markdown(followed_result.title)} play on by itself."
        if controls.render_toggle("Autoplay", "autoplay", help_text, session.private_view, disabled=game.is_over):
            _run_autoplay(game, followed_result)


def _render_restart_button(game: Game) -> None:
    if game.can_undo_restart:
        render_command_button(
            "Undo restart",
            "undo_restart",
            lambda current_game, _: current_game.undo_restart(),
            icon=":material/undo:",
            help=f"Restore the game as it was after period {len(game.discarded_turns)}.",
        )
    else:
        render_command_button(
            "Restart",
            "restart",
            lambda current_game, _: current_game.restart(),
            disabled=not game.turns,
            icon=":material/replay:",
            help="Play the same season again. You can undo this until your next sale.",
        )


def _run_autoplay(game: Game, result: Result) -> None:
    render_time = time.monotonic()

    @st.fragment(run_every=AUTOPLAY_SECONDS)
    def advance_game() -> None:
        # The fragment also runs during the initial render, which must not advance the game.
        if time.monotonic() - render_time > AUTOPLAY_SECONDS / 2:
            with get_session().report_errors("autoplay"):
                game.follow_policy(result)
            st.rerun()

    advance_game()


def render_game_comparison(session: Session, game: Game, results: Sequence[Result]) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        toolbar.render_method_picker(session)
        toolbar.render_freeze_toggle(session)
    table = build_comparison_table(game, results)
    # The player is the last series, so it is drawn on top.
    colours = (*palette.build_result_palette(results), (game.player, PLAYER_COLOUR))
    # With unit costs, the highest revenue need not be the highest reward. A target needs the revenue axis.
    dynamics, has_cost = game.scenario.dynamics, bool(game.scenario.dynamics.unit_cost.any())
    measure = "reward" if has_cost and not dynamics.targets else "revenue"
    column = f"{measure}_so_far"
    rows = table.drop_duplicates(["player", "period"])[["player", "period", column]]
    rows = rows.set_index(["player", "period"]).reindex(
        [(name, t) for name, _ in colours for t in range(len(game.turns) + 1)], fill_value=0.0
    )
    target_markers = paths.build_target_table(game.scenario).rename(columns={"target": column}).assign(label="target")
    x = PERIOD_AXIS._replace(domain=(0, game.scenario.horizon))
    upper_bound = (
        float(dynamics.inventory @ dynamics.get_unit_rewards(1)[:, -1]) if measure == "reward" else dynamics.max_revenue
    )
    domain = min([0, *rows[column]]), max([upper_bound, *rows[column], *target_markers[column], 1e-9])
    y = AxisConfig(column, f"{measure.capitalize()} so far", domain=domain)
    is_stacked = game.scenario.dynamics.has_rival.any() or (game.is_over and game.scenario.world.has_latent_level)
    chart_rows, height = rows.reset_index().astype({column: float}), STACKED_HEIGHT if is_stacked else HEIGHT
    figure = build_line_chart(chart_rows, x, y, colours, "player", points=True, flags=target_markers, height=height)
    caption = "Everyone sells to the same customers."
    caption += f" {measure.capitalize()} is {'after' if measure == 'reward' else 'before'} unit costs." * has_cost
    render_bundle(
        ChartBundle(
            [figure],
            caption,
            "game",
            lambda: add_context_columns(table, results, by="player"),
            subject=_format_subject(game),
            is_single_season=True,
        )
    )
    _render_effect_charts(game)
    if game.is_over:
        final_rewards = table.groupby("player", sort=False)["reward_so_far"].last().sort_values(ascending=False)
        render_table(
            final_rewards.rename("reward").reset_index(), reward=NumberFormatter(game.scenario.dynamics).format_money
        )


def _format_subject(game: Game) -> str:
    return f"{get_table_label(game.scenario)}, season {game.season}"


def _render_effect_charts(game: Game) -> None:
    """Render the player's and the competitor's prices and, after the game, the posterior of the demand level."""
    scenario, dynamics, player = game.scenario, game.scenario.dynamics, (game.player, PLAYER_COLOUR)
    if dynamics.has_rival.any():
        k = int(dynamics.has_rival.argmax())
        prices = trajectories.build_price_trajectories({game.player: game}, k)
        suffix = f", for {scenario.labels[k]}" * (dynamics.typology_count > 1)
        current_row = {"player": game.player, "period": game.state.period, "rival_price": game.state.rival_price[:, k]}
        prices = prices if game.is_over else pd.concat([prices.astype({"price": float}), pd.DataFrame(current_row)])
        figure = season.build_price_paths_chart(prices, (player,), dynamics, k, STACKED_HEIGHT)
        render_bundle(
            ChartBundle(
                [figure],
                f"Your price and the competitor's{suffix}.",
                "price_war",
                prices,
                subject=_format_subject(game),
            )
        )
    if game.is_over and scenario.world.has_latent_level:
        posteriors = trajectories.build_posterior_trajectory(game)
        figure = season.build_posterior_chart(posteriors, player, dynamics.horizon, STACKED_HEIGHT)
        caption = "The latent demand level, given your sales. The band holds 90% of the posterior."
        render_bundle(ChartBundle([figure], caption, "belief", posteriors, subject=_format_subject(game)))
