"""A small study that a client runs on the server."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import streamlit as st

from pricing.study.grid import Grid
from pricing.study.runner import estimate_study_runtime, run_sequentially
from pricing.study.table import build_runs_table
from pricing.ui.shared.hosting import can_compute, check_compute_permission
from pricing.ui.shared.inputs import render_action_button
from pricing.ui.shared.jobs import PREEMPTED_NOTE, poll_jobs, render_progress_row
from pricing.ui.shared.learners import get_pool
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import catch_input_errors, escape_markdown
from pricing.utils.errors import InputError

MAX_STUDY_SECONDS = 900


def render_small_study(session: Session, name: str, grid: Grid, render_runs: Callable[[pd.DataFrame], None]) -> None:
    """Render the runtime estimate and Run and Stop for `grid`, and pass finished runs to `render_runs`."""
    studies = session.client_state.studies

    def start_study() -> None:
        if not can_compute():
            return
        if name not in studies or not studies[name][1].is_active:
            studies[name] = (
                grid,
                get_pool().submit(run_sequentially, grid, is_awaited=session.client_state.is_connected),
            )

    with catch_input_errors():
        check_compute_permission()
        tasks = grid.build_tasks()
        estimated_seconds = estimate_study_runtime(tasks)
        if estimated_seconds > MAX_STUDY_SECONDS:
            raise InputError(
                f"This would take about {estimated_seconds / 60:,.0f} minutes. Run it with `pricing study`."
            )
        label = f"Run {sum(len(task.budgets) for task in tasks)} runs, about {max(estimated_seconds, 1):.0f} s"
        is_running = name in studies and studies[name][1].is_active
        render_action_button(
            label, f"run_{name}", start_study, type="primary", disabled=is_running, help="Runs on this server."
        )
    if name not in studies:
        return
    submitted_grid, job = studies[name]
    if changes := _describe_grid_changes(submitted_grid, grid):
        st.warning(f"Out of date: the {changes} changed after these runs. Run again to replace them.")

    def render_progress() -> None:
        events = list(job.events)
        runs = build_runs_table([row for _, rows in events for row in rows])
        if job.is_active:
            render_progress_row(job, name, events[-1][0] if events else 0, f"{len(runs)} runs done")
        elif job.is_stopping:
            st.caption(f"Stopped after {len(runs)} runs." + job.was_preempted * PREEMPTED_NOTE)
        failed = runs[runs["error"] != ""]
        for error in filter(None, dict.fromkeys([job.error, *(failed["method"] + ": " + failed["error"])])):
            st.warning(escape_markdown(error))
        if (runs["error"] == "").any():
            render_runs(runs)

    poll_jobs([job], render_progress)


def _describe_grid_changes(old: Grid, new: Grid) -> str:
    def get_dimensions(grid: Grid) -> dict[str, set[Any]]:
        fingerprints = {scenario.fingerprint for scenario in grid.scenarios}
        return {
            "scenario": fingerprints,
            "methods": {*grid.methods},
            "budgets": {*grid.budgets},
            "seeds": {*grid.seeds},
        }

    return " and ".join(name for name, values in get_dimensions(new).items() if values != get_dimensions(old)[name])
