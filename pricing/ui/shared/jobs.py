"""Background jobs that a client runs in the server's worker processes."""

from collections.abc import Callable
from typing import Any, cast

import streamlit as st

from pricing.methods.base import Method, Trainer
from pricing.methods.custom.serialization import pack_method
from pricing.methods.registry import find_method
from pricing.methods.run_config import PAPER_BUDGETS, RunConfig
from pricing.model.formatting import NumberFormatter
from pricing.rl.storage import StoredAgent
from pricing.runs.compare import Unavailable
from pricing.runs.pool import Job
from pricing.runs.pretrained import find_pretrained_agent
from pricing.runs.results import Result, to_trained_method
from pricing.runs.runner import build_run_key
from pricing.runs.training_progress import TrainingResult, fine_tune_with_progress, train_with_progress
from pricing.ui.shared.client_state import Training, UserAgent
from pricing.ui.shared.downloads import mark_auto_refresh
from pricing.ui.shared.hosting import check_compute_permission
from pricing.ui.shared.learners import get_pool
from pricing.ui.shared.session import Message, Session
from pricing.ui.shared.widgets import escape_markdown
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_ACTIVE_TRAININGS, MAX_STEPS = 3, 5_000_000
REFRESH_SECONDS = 0.5
PREEMPTED_NOTE = " It made room for others while you were away."
_DUPLICATE_TRAINING_HINT = "Change the seed or a setting for another agent."


def start_trainings(
    session: Session, control_name: str, options_by_method: dict[str, dict[str, Any]], episodes: int, seed: int
) -> None:
    """Start a training for each method. A rejected method is named in the message, and does not stop the others."""
    titles_by_error: dict[str, list[str]] = {}
    duplicate_labels = []
    for name, options in options_by_method.items():
        method = find_method(name)
        try:
            config = RunConfig(episodes, seed, INTERACTIVE_BUDGET, options)
            if duplicate := _submit_training(session, control_name, method, config, None):
                duplicate_labels.append(duplicate.label)
        except InputError as error:
            titles_by_error.setdefault(str(error), []).append(method.title)
    sentences = [f"{', '.join(titles)} did not start. {error}" for error, titles in titles_by_error.items()]
    sentences += [_format_duplicates(duplicate_labels)] if duplicate_labels else []
    session.messages.pop(control_name, None)
    if sentences:
        session.messages[control_name] = Message(" ".join(sentences), is_error=bool(titles_by_error))


def _format_duplicates(labels: list[str]) -> str:
    return " ".join([*(f"{label} is this very training." for label in labels), _DUPLICATE_TRAINING_HINT])


def get_retraining_episodes(session: Session) -> int:
    return max(session.experiment.episodes, PAPER_BUDGETS[0])


def start_retraining(session: Session, control_name: str, entry: Result | Unavailable) -> None:
    """Continue training the agent of `entry`, or start a new one if it is incompatible or has no weights."""
    initial_agent = None
    if isinstance(entry, Result) and isinstance(entry.implementation, Trainer):
        user_agents = (agent.stored for agent in session.client_state.agents.values() if agent.label == entry.label)
        initial_agent = cast(StoredAgent | None, next(user_agents, None)) or find_pretrained_agent(
            entry.method, entry.learnt_on or entry.scenario
        )
    config = RunConfig(get_retraining_episodes(session), session.experiment.seed, INTERACTIVE_BUDGET)
    if duplicate := _submit_training(session, control_name, find_method(entry.method), config, initial_agent):
        session.messages[control_name] = Message(_format_duplicates([duplicate.label]), is_error=False)


def _submit_training(
    session: Session, control_name: str, method: Method, config: RunConfig, initial_agent: StoredAgent | None
) -> Training | None:
    """Submit a training and return None, or return the existing training with the same key."""
    check_compute_permission()
    scenario, client_state = session.scenario, session.client_state
    training_key = (*build_run_key(method, scenario, config), method.code_digest, initial_agent and initial_agent.agent)
    for training in client_state.trainings:
        has_agent = training.id in client_state.agents and not training.job.is_stopping
        if training.key == training_key and (has_agent or not training.collected):
            if has_agent and training.id not in session.experiment.methods:
                session.update_experiment(methods=(*session.experiment.methods, training.id))
            return training
    if sum(training.job.is_active for training in client_state.trainings) >= MAX_ACTIVE_TRAININGS:
        raise InputError(f"You can run {MAX_ACTIVE_TRAININGS} trainings at once.")
    if config.episodes * scenario.horizon > MAX_STEPS:
        raise InputError(f"episodes: at most {MAX_STEPS // scenario.horizon:,} here. The command line allows more.")
    method.validate_run(scenario, config)
    agent_id, label = client_state.allocate_agent_id(method.title)
    task = (fine_tune_with_progress, initial_agent) if initial_agent else (train_with_progress, pack_method(method))
    job = get_pool().submit(task[0], task[1], scenario, config, is_awaited=client_state.is_connected)
    client_state.trainings.append(
        Training(agent_id, label, method.name, scenario, config.episodes, job, training_key, control_name)
    )
    return None


def collect_trainings(session: Session) -> None:
    """Add finished agents to the client's methods, and report each failure at the control that started it."""
    finished = [training for training in get_uncollected_trainings(session) if not training.job.is_active]
    # Selecting an agent clears the session's messages, which are still valid here.
    messages = session.messages.copy()
    for training in finished:
        training.collected, trained = True, training.job.result
        if trained and trained.improved:
            agent = UserAgent(
                training.label,
                trained.stored,
                _format_provenance(trained) + training.job.was_preempted * PREEMPTED_NOTE,
            )
            session.add_agent(training.id, agent, training.select_when_done)
            continue
        session.client_state.delete_agent(training.id)
        if (
            failure := _format_no_improvement(training)
            if trained
            else training.job.error or "stopped before it had an agent."
        ):
            previous = messages.get(training.control_name, Message("", is_error=False))
            text = f"{previous.text} {training.label}: {failure}".lstrip()
            messages[training.control_name] = previous._replace(text=text)
    session.messages |= messages


def _format_provenance(trained: TrainingResult) -> str:
    duration = f"{to_trained_method(trained.stored).method_output.elapsed_seconds:.1f} s"
    if trained.cached:
        return f"From the cache: the same training ran earlier, in {duration}."
    return f"{'Stopped after' if trained.stopped else 'Trained in'} {duration}."


def _format_no_improvement(training: Training) -> str:
    trained, format_money = training.job.result, NumberFormatter(training.scenario.dynamics).format_money
    return (
        f"after {trained.stored.description.episodes_used:,} more episodes it earns "
        f"{format_money(trained.curve[-1].reward)}, "
        f"no more than the {format_money(trained.baseline_reward)} that it started from, so the old agent stays. "
        "A good agent needs a larger data budget to improve."
    )


def poll_jobs(jobs: list[Job], render: Callable[[], None]) -> None:
    """Call `render` periodically while `jobs` are active, and rerun the page when one finishes."""
    running = [job for job in jobs if job.is_active]

    @st.fragment(run_every=REFRESH_SECONDS)
    def render_fragment() -> None:
        if not all(job.is_active for job in running):
            st.rerun()
        with mark_auto_refresh():
            render()

    render_fragment() if running else render()


def poll_learners(session: Session) -> None:
    """Rerun the page when the training of a selected slow learner finishes."""
    with st.container(key="learners"):
        if active_jobs := session.sync_trainings():
            poll_jobs(active_jobs, lambda: None)


def get_uncollected_trainings(session: Session) -> list[Training]:
    return [training for training in session.client_state.trainings if not training.collected]


def render_progress_row(job: Job, key: str, fraction: float, text: str) -> None:
    status = "waiting for a worker" if job.state == "waiting" else "starting"
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.progress(min(fraction, 1.0), escape_markdown(f"{text}{'' if job.events else f': {status}'}"))
        st.button(
            "Stop",
            key=f"stop_{key}",
            on_click=job.stop,
            disabled=job.is_stopping,
            help="Stop, and keep the results so far.",
        )


def render_training_rows(session: Session) -> None:
    for training in get_uncollected_trainings(session):
        episodes_used = max((point.episodes_used for point in training.job.events if point), default=0)
        render_progress_row(
            training.job,
            training.label,
            episodes_used / training.episodes,
            f"{training.label}, {episodes_used:,} of {training.episodes:,} episodes",
        )
    if any(not training.job.is_active for training in get_uncollected_trainings(session)):
        st.rerun()
