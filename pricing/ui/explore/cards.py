"""A card with the summary metrics of each method."""

import math
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from pricing.charts.palette import get_method_colour
from pricing.editing.naming import format_market_name
from pricing.evaluation.policy_evaluation import Estimate
from pricing.methods.base import Trainer
from pricing.methods.fitted import FittedDP
from pricing.methods.online import PosteriorLearner
from pricing.model.formatting import NumberFormatter, format_fixed, format_half_width
from pricing.runs.compare import Unavailable
from pricing.runs.results import APPROXIMATE_DP_TITLE, BELOW_FIXED_PRICE_WARNING, Result
from pricing.runs.rules_cost import compute_rules_cost
from pricing.ui.shared import controls, downloads, inputs, jobs, live
from pricing.ui.shared.links import Experiment
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_label, escape_markdown
from pricing.views.headline import build_summary_table
from pricing.views.price_rules import format_price_rules

CARDS_PER_ROW, MIN_CARD_WIDTH = 6, 145
MAX_NOTE_LENGTH = 115  # a longer note shows only its first sentence until it is expanded


def render_cards(session: Session) -> Any:
    """Render the cards, and return the container of the price rules card, or None.

    That card needs another solve, so the caller fills it after the charts.
    """
    comparison, baseline = session.get_comparison(), session.link.baseline
    entries = comparison.entries
    baseline_results = {result.name: result for result in session.compare_methods(baseline).results} if baseline else {}
    has_rules, rules_container = not session.scenario.dynamics.constraints.is_unconstrained, None

    def format_card(index: int, draft: Session) -> str:
        optimal, draft_entries = draft.get_comparison()
        return _format_method_card(draft_entries[index], optimal, baseline_results.get(draft_entries[index].name))

    if comparison.results:
        downloads.offer_table("Cards", "headline", lambda: build_summary_table(comparison.results, comparison.optimal))
    with st.container(gap="xsmall", key="cards"):
        with st.grid(min(len(entries) + has_rules, CARDS_PER_ROW) or 1, min_column_width=MIN_CARD_WIDTH, gap="xsmall"):
            for index in range(len(entries)):
                with st.container(border=True, height="stretch", key=f"card-{index}"):
                    live.render_live_part(f"card-{index}", partial(format_card, index))
            if has_rules:
                rules_container = st.container(border=True, height="stretch", key="card-rules")
        for entry in entries:
            inputs.render_message(_get_retrain_control_name(entry))
        if baseline:
            st.caption(
                escape_markdown(f"Δ is the change from the baseline: {_format_baseline(baseline, session.experiment)}.")
            )
        if pending_trainings := jobs.get_uncollected_trainings(session):
            jobs.poll_jobs([training.job for training in pending_trainings], lambda: jobs.render_training_rows(session))
    return rules_container


def _format_baseline(baseline: Experiment, current: Experiment) -> str:
    parts = [format_market_name(baseline.scenario, reference=current.scenario)]
    parts += [f"{baseline.episodes:,} episodes"] * (baseline.episodes != current.episodes)
    parts += [f"seed {baseline.seed}"] * (baseline.seed != current.seed)
    parts += [f"Fitted DP {'frozen' if baseline.frozen else 'refitted'}"] * (baseline.frozen != current.frozen)
    return ", ".join(parts)


def _format_method_card(entry: Result | Unavailable, optimal: Result, baseline: Result | None) -> str:
    method = entry.implementation
    title = entry.name if isinstance(entry, Unavailable) else entry.title
    swatch = f'<span style="color:{get_method_colour(entry.method, title)}">■</span>'
    name = f'<b title="{escape(method.summary)}">{swatch} {escape(title)}</b>'
    if isinstance(entry, Unavailable):
        lines, note = [[name]], entry.reason
    else:
        lines = [
            [name, *_format_reward(entry, baseline)],
            [_format_gap(entry, optimal), *_format_target_probabilities(entry, baseline)],
        ]
        note = entry.caveat if entry.learnt_on else f"{entry.origin} {entry.caveat}"
        note = f"{_describe_family(entry)} {note}"
        if entry.below_fixed_price:
            lines = [*lines, [f"<b>▼ {BELOW_FIXED_PRICE_WARNING}</b>"]]
            note = note.replace(BELOW_FIXED_PRICE_WARNING, "")
    return _format_card(lines, note, isinstance(entry, Result))


def _describe_family(result: Result) -> str:
    if result.frozen:
        return "Not retrained ·"
    if isinstance(result.implementation, Trainer):
        return "Reinforcement learning ·"
    return "Dynamic programming ·" * (
        result.is_reference or isinstance(result.implementation, FittedDP | PosteriorLearner)
    )


def _format_card(lines: list[list[str]], note: str, is_collapsible: bool = False) -> str:
    rows = "".join(f"<p>{' '.join(f'<span>{part}</span>' for part in line)}</p>" for line in lines)
    first_sentence, _, remainder = map(escape, note.strip().partition(". "))
    note_html = f'<p class="note">{escape(note)}</p>'
    if len(note) > MAX_NOTE_LENGTH and remainder and is_collapsible:
        note_html = f'<details class="note"><summary>{first_sentence}.</summary><div>{remainder}</div></details>'
    return f'<div class="card">{rows}{note_html}</div>'


def render_price_rules_card(optimal: Result) -> None:
    cost_of_rules = compute_rules_cost(optimal)
    assert cost_of_rules
    (cost, ci_half_width), unconstrained = cost_of_rules
    formatter = NumberFormatter(unconstrained.scenario.dynamics)
    amount = (
        f"cost <b "
        f'class="reward">{formatter.format_money(cost)}</b>{format_half_width(ci_half_width, formatter.decimals)}'
    )
    share = (
        f" ({format_fixed(100 * cost / unconstrained.reward.value, 2)}%)" if unconstrained.gap_share is not None else ""
    )
    unconstrained_parts = [
        "<b>With free pricing instead:</b>",
        f"reward {formatter.format_money(unconstrained.reward.value)}",
    ]
    lines = [
        ["<b>Price rules</b>", amount + share],
        [*unconstrained_parts, *_format_target_probabilities(unconstrained, None)],
    ]
    live.render_part("card-rules", _format_card(lines, format_price_rules(optimal.scenario)))


def _get_retrain_control_name(entry: Result | Unavailable) -> str:
    return f"retrain_{controls.get_method_key(entry.name)}"


def render_retrain_buttons(session: Session) -> None:
    for entry in session.get_comparison().entries:
        if entry.implementation.is_slow and (not entry.pending if isinstance(entry, Unavailable) else entry.frozen):
            _render_retrain_button(session, entry)


def _render_retrain_button(session: Session, entry: Result | Unavailable) -> None:
    name, episodes = _get_retrain_control_name(entry), jobs.get_retraining_episodes(session)
    is_compatible = isinstance(entry, Result)
    can_resume = is_compatible and isinstance(entry.implementation, Trainer)
    inputs.render_action_button(
        f"{'Retrain' if is_compatible else 'Train'} {escape_label(entry.name)}",
        name,
        lambda: jobs.start_retraining(session, name, entry),
        report=False,
        size="small",
        type="tertiary",
        help=f"{'Continue its training' if can_resume else 'Train a new agent'} on this market "
        f"for {episodes:,} episodes, "
        "the data budget. The result joins the methods" + can_resume * " if it earns more than this agent" + ".",
    )


def _format_reward(result: Result, baseline: Result | None) -> list[str]:
    """Format the reward. The change from `baseline` uses rounded values, to match the displayed ones."""
    formatter, (value, ci_half_width) = NumberFormatter(result.scenario.dynamics), result.reward
    parts = [
        f"reward <b "
        f'class="reward">{formatter.format_money(value)}</b>{format_half_width(ci_half_width, formatter.decimals)}'
    ]
    if baseline:
        change = formatter.round_money(value) - formatter.round_money(baseline.reward.value)
        interval = format_half_width(math.hypot(ci_half_width, baseline.reward.margin), formatter.decimals)
        parts.append(f"Δ {formatter.format_money(change, signed=True)}{interval}")
    if cost := result.evaluation.expected_cost:
        interval = format_half_width(result.evaluation.cost_margin, formatter.decimals)
        parts.append(f"after costs of {formatter.format_money(cost)}{interval}")
    return parts


def _format_gap(result: Result, optimal: Result) -> str:
    formatter, reference = NumberFormatter(result.scenario.dynamics), result.reference
    # One extra decimal keeps the gap consistent with both the reward difference and the percentage.
    decimals = formatter.decimals and formatter.decimals + 1
    if reference.is_optimum and result is optimal:
        return "The best possible"
    if reference.is_optimum or result is optimal:
        gap = format_fixed(result.gap, decimals) + format_half_width(result.reward.margin, decimals)
        if result.gap_share is not None:
            interval = format_half_width(100 * result.reward.margin / reference.value, 2)
            gap = f"{format_fixed(100 * result.gap_share, 2)}{interval}%"
        limit = "optimal" if reference.is_optimum else f"the upper bound, {formatter.format_money(reference.value)}"
        return f"{gap} below {limit}"
    # Use the paired difference: against the bound, Monte Carlo error would hide a small gap.
    assert result.shortfall
    paired_gap, ci_half_width = result.shortfall
    direction = "behind" if round(paired_gap, decimals) >= 0 else "ahead of"
    return (
        f"{format_fixed(abs(paired_gap), decimals)}{format_half_width(ci_half_width, decimals)} {direction} "
        f"{APPROXIMATE_DP_TITLE}"
    )


def _format_target_probabilities(result: Result, baseline: Result | None) -> list[str]:
    def get_probabilities(source: Result) -> dict[int, Estimate]:
        return {
            target.period: source.evaluation.estimate_target_probability(index)
            for index, target in enumerate(source.scenario.dynamics.targets)
        }

    probabilities = get_probabilities(result)
    baseline_probabilities = get_probabilities(baseline) if baseline else {}
    parts = []
    for period, (probability, _) in probabilities.items():
        percent = round(100 * probability, 1)
        part = f'<b title="The target in period {period}">{percent:.1f}%</b>'
        if period in baseline_probabilities:
            change = percent - round(100 * baseline_probabilities[period].value, 1)
            part += f" Δ&nbsp;{format_fixed(change, 1, signed=True)}"
        parts.append(part)
    # One interval, the widest, stands for all targets.
    interval = format_half_width(100 * max((estimate.margin for estimate in probabilities.values()), default=0), 1)
    return [f"meets target{'s' * (len(parts) > 1)} {' / '.join(parts)}{interval}"] * bool(parts)
