"""The client's agents: their training scenarios, and controls to download, upload and remove them."""

import codecs
from functools import partial

import streamlit as st

from pricing.editing.naming import format_market_name
from pricing.evaluation.markov import is_markov
from pricing.evaluation.value_function import is_separable_without_targets
from pricing.methods.base import Trainer
from pricing.methods.registry import find_method
from pricing.rl.storage import MAX_BYTES, StoredAgent, parse_agent
from pricing.runs.results import TrainedMethod, format_training_data, to_trained_method
from pricing.tabular_io.writing import to_csv
from pricing.ui.shared import inputs
from pricing.ui.shared.client_state import CLIENT_TTL_SECONDS, UserAgent
from pricing.ui.shared.controls import slugify
from pricing.ui.shared.downloads import render_download_button
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown
from pricing.utils.errors import InputError
from pricing.views.policy_table import MAX_ROWS, build_policy_table, select_revenue_step


def render_agent_list(session: Session) -> None:
    def on_upload(name: str, content: bytes) -> None:
        stored = parse_agent(content)
        method = find_method(stored.description.method)
        if not isinstance(method, Trainer):
            raise InputError(f"It names the method {method.name}, which has no agents.")
        agent_id, label = session.client_state.allocate_agent_id(method.title)
        session.add_agent(agent_id, UserAgent(label, stored, f"Opened from {name}."))

    st.subheader("Your agents", anchor=False)
    st.caption(
        "They appear among the methods on every page, in this browser alone. The server keeps them until it stops, or "
        f"for {CLIENT_TTL_SECONDS // 3600} hours after your last visit. Download a network to open it again later."
    )
    for agent_id, agent in list(session.client_state.agents.items()):
        _render_agent_row(session, agent_id, agent)
    help_text = "A file downloaded here or saved by `pricing run --save-agent`."
    inputs.render_file_uploader(
        "Open an agent", "agent_file", on_upload, max_upload_size=MAX_BYTES // 10**6, help=help_text
    )


def _render_agent_row(session: Session, agent_id: str, agent: UserAgent) -> None:
    stored, (_, scenario, config, output) = agent.stored, to_trained_method(agent.stored)
    seed = stored.description.seed if isinstance(stored, StoredAgent) else config.seed
    description = (
        f"{format_market_name(scenario, reference=session.scenario)}: {format_training_data(output, config, seed)}. "
        f"{agent.provenance}"
    )
    with st.container(horizontal=True, vertical_alignment="center", key=f"agent-{agent_id}"):
        st.markdown(f"**{escape_markdown(agent.label)}** on {escape_markdown(description)}", width="stretch")
        inputs.render_action_button(
            "Open its market",
            f"market_{agent_id}",
            partial(session.open_scenario, stored.scenario),
            disabled=stored.scenario.fingerprint == session.scenario.fingerprint,
            help="Put the scenario that it was trained on in the sidebar.",
        )
        if isinstance(stored, StoredAgent):
            render_download_button(
                "Download",
                f"{find_method(stored.description.method).name}.npz",
                stored.to_bytes,
                key=f"save_{agent_id}",
                help="The file contains only arrays and a description of the agent.",
                icon=None,
            )
        else:
            _render_price_table_download(agent_id, stored)
        inputs.render_action_button(
            "Remove", f"drop_{agent_id}", partial(session.remove_agent, agent_id), help="Delete this agent."
        )


def _render_price_table_download(agent_id: str, trained: TrainedMethod) -> None:
    """Offer the policy of a learner without a network, which has no agent file format, as a CSV."""
    scenario, policy = trained.scenario, trained.method_output.policy
    error_text = ""
    try:
        select_revenue_step(scenario, is_separable_without_targets(scenario.dynamics, policy), MAX_ROWS)
    except InputError as error:
        error_text = str(error)
    if not (policy.is_tabulable and is_markov(scenario.world, policy)):
        error_text = "This policy is random or depends on the season's history, so it has no table."
    render_download_button(
        "Download prices",
        f"{slugify(trained.implementation.title)}-prices.csv",
        lambda: codecs.BOM_UTF8 + to_csv(build_policy_table(scenario, policy)),
        key=f"save_{agent_id}",
        help=escape_markdown(error_text) or "A CSV of its price in every state. It does not open as an agent.",
        disabled=bool(error_text),
        icon=None,
    )
