"""The training form and the live training progress."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from pricing.charts import heatmaps, palette
from pricing.charts.bound import build_fluid_bound_annotation
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import Palette
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.editing.naming import format_market_name, get_table_label
from pricing.methods.base import Trainer
from pricing.methods.custom.decorators import FunctionLearner
from pricing.methods.registry import get_available_methods
from pricing.methods.run_config import MAX_SEED, PAPER_BUDGETS
from pricing.runs.results import Result
from pricing.runs.training_progress import LearningCurvePoint
from pricing.ui.shared import controls, inputs, jobs
from pricing.ui.shared.client_state import Training
from pricing.ui.shared.links import Experiment
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_label, escape_markdown, render_bundle, render_bundle_grid
from pricing.views.heatmap import build_heatmap, build_mean_price_table
from pricing.views.paths import subsample_indexes

FAMILIES = {"our-settings": ("Our settings", ""), "the-papers": ("The paper's", "-paper")}
ALGORITHMS = {"dqn": "DQN", "a2c": "A2C", "ppo": "PPO"}
EPISODE_OPTIONS = {str(count): f"{count:,}" for count in (*PAPER_BUDGETS, 5000, 20_000, 100_000)}
HEIGHT, MAX_REGRET_POINTS = 270, 100
# Each value is (label, minimum, maximum, step, help text).
_HYPERPARAMETERS: dict[str, tuple[str, Any, Any, Any, str]] = {
    "learning_rate": (
        "Learning rate",
        1e-6,
        0.1,
        1e-4,
        "The size of each update. With our settings it falls from here to nearly 0.",
    ),
    "gamma": ("Discount γ", 0.0, 1.0, 0.01, "How much next period's reward counts, on top of the scenario's discount."),
    "environments": (
        "Parallel seasons",
        1,
        256,
        1,
        "The number of seasons that are simulated in parallel between updates.",
    ),
    "width": ("Network width", 4, 256, 1, "Units in each of the two hidden layers."),
    "n_steps": (
        "Rollout (A2C, PPO)",
        2,
        2048,
        1,
        "The number of periods that each parallel environment runs before an update.",
    ),
    "target_update_interval": ("Target sync (DQN)", 1, 100_000, 1, "Steps between updates of DQN's target network."),
}


def render_training_form(session: Session) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text = "Each trains its own agent."
        user_learners = {
            name: method.title
            for name, method in get_available_methods().items()
            if isinstance(method, FunctionLearner)
        }
        linked_trainers = {
            name: method.title
            for name, method in get_available_methods().items()
            if isinstance(method, Trainer) and name in session.view.get("algorithms", "").split(",")
        }
        choices = ALGORITHMS | user_learners | linked_trainers
        widget_options: dict[str, Any] = {"selection_mode": "multi", "format_func": escape_label, "wrap": True}
        algorithms = controls.render_multiselect(
            "Algorithms", "algorithms", choices, ["ppo"], help_text, st.pills, **widget_options
        )
        help_text = "For DQN, A2C and PPO. Ours suit this problem; the paper keeps Stable-Baselines3's defaults."
        family = controls.render_segmented_control("Family", "family", FAMILIES, help_text)
        help_text = "Seasons to learn from."
        episodes = int(
            controls.render_select(
                "Episodes", "train_episodes", EPISODE_OPTIONS, help_text, st.select_slider, "2000", width=170
            )
        )
        seed = controls.render_number(
            "Seed", "train_seed", 0, 0, MAX_SEED, "The same seed gives the same agent.", width=90
        )
        override_count = sum(f"tune_{name}" in session.view for name in _HYPERPARAMETERS)
        help_text = "The networks' main hyperparameters. Leave one empty for the family's own."
        with st.popover(f"Tune ({override_count} set)" if override_count else "Tune", key="tune", help=help_text):
            overrides = {
                name: controls.render_optional_number(
                    label, f"tune_{name}", low, high, help_text, step=step, placeholder="the family's"
                )
                for name, (label, low, high, step, help_text) in _HYPERPARAMETERS.items()
            }
        help_text = "Train on the sidebar's scenario."
        is_clicked = st.button(
            "Train", "train", help_text, type="primary", disabled=not algorithms, icon=":material/play_arrow:"
        )
    # Not a callback: a setting entered just before the click is available only at this point in the run.
    if is_clicked:
        options_by_method: dict[str, dict[str, Any]] = {}
        for algorithm in algorithms:
            unused_option = "n_steps" if algorithm.startswith("dqn") else "target_update_interval"
            options = {name: value for name, value in overrides.items() if name != unused_option and value is not None}
            method = algorithm + family if algorithm in ALGORITHMS else algorithm
            options_by_method[method] = {} if algorithm in user_learners else options
        jobs.start_trainings(session, "train", options_by_method, episodes, seed)
        session.sync_url()
    with st.container():
        inputs.render_message("train")


def _get_learning_curve(training: Training) -> list[LearningCurvePoint]:
    job = training.job
    return job.result.curve if job.result else [point for point in job.events if point]


def render_training_progress(session: Session) -> None:
    """Render the learning curves of the trainings that share the latest training's scenario."""
    jobs.render_training_rows(session)
    trainings = session.client_state.trainings
    scenario = trainings[-1].scenario if trainings else session.scenario
    visible_trainings = [
        training
        for training in trainings
        if training.scenario.fingerprint == scenario.fingerprint and _get_learning_curve(training)
    ]
    episodes_and_seed = session.experiment.episodes, session.experiment.seed
    references = session.compare_methods(
        Experiment(scenario, ("optimal", "fitted-dp", "fixed-price"), *episodes_and_seed)
    ).results
    rows = pd.DataFrame(
        [
            (training.label, point.episodes_used, point.reward)
            for training in visible_trainings
            for point in _get_learning_curve(training)
        ],
        columns=["method", "episodes", "reward"],
    ).astype({"episodes": float, "reward": float})
    max_episodes = max([training.episodes for training in visible_trainings] + rows["episodes"].tolist(), default=2000)
    reference_rows = pd.DataFrame(
        [(result.title, end, result.reward.value) for result in references for end in (0.0, max_episodes)],
        columns=rows.columns,
    )
    colours = palette.build_method_palette(
        [
            *((training.method, training.label) for training in visible_trainings),
            *((result.method, result.title) for result in references),
        ]
    )
    with st.container():
        if scenario.fingerprint != session.scenario.fingerprint:
            name = escape_markdown(format_market_name(scenario, reference=session.scenario))
            st.warning(f"These curves are of {name}, where the training ran. The sidebar now holds another market.")
        if cached := [
            training.label for training in visible_trainings if training.job.result and training.job.result.cached
        ]:
            st.info(
                escape_markdown(
                    f"From the cache: {', '.join(cached)}. The same training ran earlier, and was not repeated."
                )
            )
    left, right = st.columns([2, 3])
    with left:
        x = AxisConfig("episodes", "Episodes really used")
        y = AxisConfig("reward", "True expected reward", clip_outliers=True)
        bound = build_fluid_bound_annotation(scenario, "reward", references[0].reference.value)
        figure = build_line_chart(
            rows, x, y, colours, points=True, dashed=reference_rows, levels=bound.line, height=HEIGHT
        )
        caption = (
            f"Each dot scores the agent so far on the true demand. Dashed lines are the references, with Fitted DP on "
            f"{episodes_and_seed[0]:,} episodes.{bound.note}"
        )
        table = pd.concat([rows, reference_rows]).assign(scenario=get_table_label(scenario), fluid_bound=bound.value)
        render_bundle(ChartBundle([figure], caption, "learning", table))
        _render_regret(visible_trainings, colours)
    with right:
        if visible_trainings:
            _render_current_policy(session, visible_trainings, references[0])
        else:
            st.info("Press Train, and the agent's policy takes shape here, beside DP's.")


def _render_regret(trainings: list[Training], colours: Palette) -> None:
    """Render the cumulative regret of those `trainings` that have ended, which share one scenario."""
    curves = {
        training.label: curve for training in trainings if training.job.result and (curve := training.job.result.regret)
    }
    if not curves:
        return
    tables = [
        pd.DataFrame({"method": label, "episodes": curve.episodes, "regret": curve.regret})
        for label, curve in curves.items()
    ]
    rows = pd.concat(table.iloc[subsample_indexes(len(table), MAX_REGRET_POINTS)] for table in tables)
    x, y = AxisConfig("episodes", "Episodes really used", zero=True), AxisConfig("regret", "Regret so far", zero=True)
    figure = build_line_chart(rows, x, y, tuple(entry for entry in colours if entry[0] in curves), height=HEIGHT)
    notes = dict.fromkeys(curve.note for curve in curves.values())
    caption = " ".join(["Learning regret: the expected reward lost against the optimum while training.", *notes])
    table = pd.concat(tables).assign(scenario=get_table_label(trainings[0].scenario))
    render_bundle(ChartBundle([figure], caption.strip(), "training_regret", table))


def _render_current_policy(session: Session, trainings: list[Training], optimal: Result) -> None:
    newest_first = {training.id: training for training in reversed(trainings)}
    with st.container(horizontal=True):
        labels = {agent_id: training.label for agent_id, training in newest_first.items()}
        name = f"watched_{trainings[-1].id}"
        widget_options: dict[str, Any] = {"store": session.private_view, "label_visibility": "collapsed"}
        training = newest_first[
            controls.render_select("Agent", name, labels, "Whose policy is shown.", width=170, **widget_options)
        ]
        k = controls.select_typology(training.scenario, "watched_typology", **widget_options)
    point, scenario = _get_learning_curve(training)[-1], training.scenario
    cells = build_mean_price_table(scenario.dynamics, k, np.isfinite(point.mean_price).astype(float), point.mean_price)
    optimal_cells = build_heatmap(optimal, k, "price").drop(columns="method")
    scale = heatmaps.build_price_scale(scenario.dynamics.price_grids[k])
    titles = f"{training.label}, {point.episodes_used:,} episodes", optimal.title
    panels = [
        heatmaps.build_heatmap_chart(panel_cells, title, scale)
        for panel_cells, title in zip((cells, optimal_cells), titles, strict=True)
    ]
    table = pd.concat(
        [cells.assign(agent=training.label, episodes=point.episodes_used), optimal_cells.assign(agent=optimal.title)]
    )
    table = table.assign(typology=scenario.labels[k], scenario=get_table_label(scenario), state="averaged")
    caption = "Mean prices of the seasons that reach each cell. × is sold out, and · is never reached or not learnt."
    render_bundle_grid(ChartBundle(panels, caption, "policy_so_far", table, scale), 2, 215)
