"""The cost of learning: each learner is run afresh on the current scenario, for the data budget."""

from dataclasses import replace

import streamlit as st

from pricing.charts import learning
from pricing.charts.bundle import ChartBundle
from pricing.methods.base import Trainer
from pricing.runs.results import Result
from pricing.ui.shared import controls
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown, render_bundle, render_live_bundle
from pricing.utils.errors import InputError


def render_learning_tab(session: Session) -> None:
    results, notes = _collect_results(session)
    if notes or not results:
        st.info(escape_markdown(" ".join(notes) or "Add a learner, such as Online DP under More, to see its regret."))
    grid = st.grid(2, min_column_width=330)
    if results:
        with grid.cell(), st.spinner("Measuring the regret…"):
            bundle = learning.build_learning_regret_chart(results)
            has_agents = any(isinstance(result.implementation, Trainer) for result in results)
            note = " The agents here start untrained, unlike those on the cards." * has_agents
            render_bundle(bundle._replace(description=bundle.description + note))
    if result := next((result for result in results if result.method_output.demand_bands), None):
        with grid.cell():
            _render_posterior(session, result)


def _collect_results(session: Session) -> tuple[list[Result], list[str]]:
    """Return the finished runs, and a sentence for each other learner."""
    comparison, results, notes = session.get_comparison(), [], []
    unfrozen = (
        session.compare_methods(replace(session.experiment, frozen=False)) if session.experiment.frozen else comparison
    )
    fast_results = {result.method: result for result in unfrozen.results if not result.label}
    for method in session.list_learners():
        try:
            result = session.get_fresh_result(method) if method.is_slow else fast_results.get(method.name)
        except InputError as error:
            notes.append(f"{method.title}: {error}")
        else:
            results += [result] if result and result.learning_curve is not None else []
    return results, notes


def _render_posterior(session: Session, result: Result) -> None:
    chart_container, episodes = st.container(), result.method_output.episodes_used
    with st.container(horizontal=True, vertical_alignment="bottom"):
        k = controls.select_typology(session.scenario)
        help_text = "Drag it from the left, and watch the band narrow."
        controls.render_slider("Episodes played", "played", episodes, 0, episodes, help_text, width=240)

    def build_chart(draft: Session) -> ChartBundle:
        if draft.experiment != session.experiment:
            raise InputError("The learner has not been run on this scenario.")
        return learning.build_posterior_band_chart(
            result, k, controls.load_integer(draft, "played", episodes, 0, episodes)
        )

    with chart_container:
        render_live_bundle("demand_posterior", build_chart)
