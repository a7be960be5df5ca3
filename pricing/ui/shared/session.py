"""The state of one browser tab: its link, client state and messages. Widgets only mirror this state."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import streamlit as st
from cachetools import LRUCache, cached
from streamlit.runtime.scriptrunner import get_script_run_ctx

from pricing.dp.solve import check_solvable
from pricing.editing.parameters import Parameter
from pricing.methods.base import Learner, Method, Trainer
from pricing.methods.custom.reloading import get_registered_methods
from pricing.methods.registry import get_available_methods
from pricing.model.scenario import Scenario
from pricing.runs.compare import Comparison, compare, is_solved
from pricing.runs.pool import Job
from pricing.runs.preview import is_slow
from pricing.runs.results import Result, TrainedMethod
from pricing.runs.runner import build_result
from pricing.ui.shared import learners
from pricing.ui.shared.client_state import CLIENT_COOKIE, ClientState, UserAgent, get_client_state
from pricing.ui.shared.links import USER_AGENT_PREFIX, Experiment, Link, decode_link, encode_link, sort_methods
from pricing.ui.shared.live_state import FrameCancelledError, LiveState, PreviewOnlyError
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

URL_MESSAGE_KEY = "address"  # key of the messages about the URL
Query = dict[str, str]
MAX_CACHED_VIEWS = 12
LEARNING_TAB_KEY = "cost-of-learning"  # the tab that needs a fresh run of every learner


class Message(NamedTuple):
    text: str
    is_error: bool = True  # False for an informational message


@dataclass
class Session:
    client_state: ClientState
    link: Link = field(default_factory=lambda: decode_link({}, {}))
    page: str = ""
    previous_page: str = ""
    private_view: dict[str, str] = field(default_factory=dict)  # control values that are not in the URL
    messages: dict[str, Message] = field(default_factory=dict)  # by control name
    slider_ranges: dict[object, Parameter] = field(default_factory=dict)  # as last rendered
    longest_scenario: Scenario | None = None  # as it was before the horizon was shortened
    offered_methods: set[str] = field(default_factory=set)  # every method that this tab has shown
    downloads: list[tuple[str, Callable[[], None]]] = field(default_factory=list)  # rows of the download menu
    download_container: Any = None
    live: LiveState = field(default_factory=LiveState)
    frame_number: int = 0  # positive in a draft
    is_simulated: bool = False  # whether the last comparison needed Monte Carlo evaluation
    allows_preview: bool = False
    is_preview: bool = False  # whether a part of this draft's frame was approximated or omitted
    _comparison: tuple[Experiment, Comparison] | None = None
    _view_cache: LRUCache[Hashable, Any] = field(default_factory=lambda: LRUCache(MAX_CACHED_VIEWS))
    _view_cache_condition: threading.Condition = field(default_factory=threading.Condition)
    _initial_queries: tuple[Query, Query] | None = None  # the query as received, and its canonical form
    _subscriptions: list[learners.SharedTraining] = field(default_factory=list)

    @property
    def experiment(self) -> Experiment:
        return self.link.experiment

    @property
    def scenario(self) -> Scenario:
        return self.experiment.scenario

    @property
    def view(self) -> dict[str, str]:
        return self.link.view

    def update_link(self, **fields: Any) -> None:
        """Replace fields of the link. Messages refer to one experiment, so they are cleared when it changes."""
        before, self.link = self.experiment, replace(self.link, **fields)
        if self.experiment != before:
            self.messages.clear()
        if self.experiment.opened != before.opened:
            # A lesson is about one scenario, so opening another ends it.
            self.link = replace(self.link, lesson=fields.get("lesson", ""))
            self.slider_ranges.clear()
            self.longest_scenario = None

    def update_experiment(self, **fields: Any) -> None:
        self.update_link(experiment=replace(self.experiment, **fields))

    def edit_scenario(self, scenario: Scenario) -> None:
        check_solvable(scenario.world, INTERACTIVE_BUDGET)
        self.update_link(experiment=self.experiment.with_scenario(scenario))

    def open_scenario(self, scenario: Scenario) -> None:
        check_solvable(scenario.world, INTERACTIVE_BUDGET)
        self.slider_ranges.clear()
        self.longest_scenario = None
        self.update_experiment(scenario=scenario, edited_from=None)

    def create_draft(self, allows_preview: bool) -> Session:
        """Return a copy for one frame of a drag. Its edits do not reach this session, and it cancels earlier drafts."""
        self.live.latest_frame_number += 1
        return replace(
            self,
            link=replace(self.link, view=dict(self.view)),
            messages={},
            frame_number=self.live.latest_frame_number,
            allows_preview=allows_preview,
        )

    def check_cancelled(self) -> None:
        if self.frame_number != self.live.latest_frame_number:
            raise FrameCancelledError

    def request_preview(self) -> bool:
        """Return whether a slow part may be approximated or omitted. If so, the browser asks for it again."""
        self.is_preview |= self.allows_preview
        return self.allows_preview

    def skip_in_preview(self) -> None:
        """Raise `PreviewOnlyError` in a preview frame, which omits the calling part until the final frame."""
        if self.request_preview():
            raise PreviewOnlyError

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value for `key` from this tab's cache. A rerun waits for a frame that is computing it."""
        # A method's results change when its file is edited or its training finishes, so both are in the key.
        key = key, *get_registered_methods().values(), learners.get_completed_jobs()
        return cached(self._view_cache, lambda: key, condition=self._view_cache_condition)(compute)()

    def get_comparison(self) -> Comparison:
        """Return the comparison of the current experiment, which is computed once in each run or frame."""
        if self._comparison is None or self._comparison[0] != self.experiment:
            if self.allows_preview and not is_solved(self.scenario) and (self.is_simulated or is_slow(self.scenario)):
                self.skip_in_preview()
            self._comparison = self.experiment, self.compare_methods()
            self.is_simulated = not self._comparison[1].optimal.evaluation.exact
        return self._comparison[1]

    @contextmanager
    def report_errors(self, control: str) -> Iterator[None]:
        """Store an `InputError` raised in the block as the message of `control`."""
        self.messages.pop(control, None)
        try:
            yield
        except InputError as error:
            self.messages[control] = Message(str(error))

    def compare_methods(self, experiment: Experiment | None = None, use_cache: bool = True) -> Comparison:
        """Evaluate the methods of `experiment`, or of the current one, in the picker's order."""
        selected, agents = experiment or self.experiment, self.client_state.agents
        user_agents = {agents[name].label: agents[name].stored for name in selected.methods if name in agents}
        methods = sort_methods(self._filter_available_methods(selected.methods))
        names = [agents[name].label if name in agents else name for name in methods]
        fitted_on = selected.opened if selected.frozen else None

        def get_trained_method(method: Method) -> TrainedMethod:
            return self._subscribe_to_training(method, selected).get_result()

        return compare(
            selected.scenario,
            names,
            selected.episodes,
            selected.seed,
            user_agents,
            fitted_on,
            use_cache,
            selected.opened,
            get_trained_method,
            # One drag would evict most of the disk cache.
            use_disk=not self.frame_number,
        )

    def _subscribe_to_training(self, method: Method, experiment: Experiment) -> learners.SharedTraining:
        """Subscribe to the training of `method` on the unedited scenario, so that edits never wait for it."""
        training = learners.get_shared_training(method, experiment.opened, experiment.episodes, experiment.seed)
        training.subscribers[self.live.token] = self.client_state.is_connected
        return training

    def list_learners(self) -> list[Method]:
        methods = map(get_available_methods().get, sort_methods(self.experiment.methods))
        return [method for method in methods if isinstance(method, Learner)]

    def get_fresh_result(self, method: Method) -> Result:
        """Return the result of a slow learner's run on the current scenario. Raise `InputError` until it ends."""
        _, scenario, config, output = self._subscribe_to_training(
            method, replace(self.experiment, edited_from=None)
        ).get_result()
        return self.get_or_compute(
            ("fresh result", output),
            lambda: build_result(method, scenario, config, output, True, lambda: self.get_comparison().optimal),
        )

    def sync_trainings(self) -> list[Job]:
        """Start the selected slow learners' trainings, unsubscribe from the others, and return active jobs."""
        required, available_methods = [], get_available_methods()
        for experiment in filter(None, (self.experiment, self.link.baseline)):
            for method in (available_methods[name] for name in experiment.methods if name in available_methods):
                if method.is_slow and not isinstance(method, Trainer):
                    with suppress(InputError):  # the method's card reports the error
                        required.append(self._subscribe_to_training(method, experiment))
        if (self.page, self.view.get("tab")) == ("Explore", LEARNING_TAB_KEY):
            for method in filter(lambda method: method.is_slow, self.list_learners()):
                with suppress(InputError):  # the tab reports the error
                    required.append(self._subscribe_to_training(method, replace(self.experiment, edited_from=None)))
        for training in set(self._subscriptions) - set(required):
            training.unsubscribe(self.live.token)
        self._subscriptions = required
        return [training.job for training in required if training.job.is_active]

    def add_agent(self, agent_id: str, agent: UserAgent, select: bool = True) -> None:
        self.client_state.agents[agent_id] = agent
        if select:
            self.update_experiment(methods=(*self.experiment.methods, agent_id))

    def remove_agent(self, agent_id: str) -> None:
        self.client_state.delete_agent(agent_id)
        self.update_experiment(methods=self._filter_available_methods(self.experiment.methods))

    def _filter_available_methods(self, methods: tuple[str, ...]) -> tuple[str, ...]:
        available = self.client_state.agents.keys() | get_available_methods()
        return tuple(name for name in methods if name in available)

    def load_query(self, query: Query) -> None:
        """Load the link from the URL's `query`, or the default link if it is invalid."""
        store, notice = self.client_state.large_scenarios, None
        try:
            link = decode_link(query, store)
        except InputError as error:
            link = decode_link({}, store)
            notice = Message(f"This link does not open, so the default scenario is shown. {error}")
        self.update_link(**vars(link))
        self.messages.clear()
        if (methods := self._filter_available_methods(self.experiment.methods)) != self.experiment.methods:
            missing = [name for name in self.experiment.methods if name not in methods]
            self.update_experiment(methods=methods)
            names = ", ".join(
                dict.fromkeys("an agent" if name.startswith(USER_AGENT_PREFIX) else name[:60] for name in missing)
            )
            notice = Message(f"This link names what is not among yours, and is left out: {names}.", is_error=False)
        if notice:
            self.messages[URL_MESSAGE_KEY] = notice
        self._initial_queries = query, self.build_query()

    def build_query(self) -> Query:
        return encode_link(self.link, self.client_state.large_scenarios)

    def sync_url(self) -> Query:
        """Write the link to the URL. An equivalent URL is left unchanged, or Back could not leave it."""
        query, url_query = self.build_query(), st.query_params.to_dict()
        if url_query != query and (url_query, query) != self._initial_queries:
            st.query_params.from_dict(query)
        return query


_sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()


def find_session(token: str) -> Session | None:
    return _sessions.get(token)


def get_session() -> Session:
    session: Session = st.session_state["session"]
    return session


def resume_session(page: str) -> Session:
    """Return the tab's session at the start of a script run.

    The URL takes precedence on the first load and after history navigation. Otherwise the session does,
    because the URL can lag behind rapid edits.
    """
    context, is_new = get_script_run_ctx(), "session" not in st.session_state
    session = Session(get_client_state(st.context.cookies.get(CLIENT_COOKIE))) if is_new else get_session()
    session.previous_page = session.previous_page if session.page == page else session.page
    session.client_state, session.page = get_client_state(session.client_state.token), page
    if context:
        session.client_state.register_session(context.session_id)
    if is_new or (context and context.is_history_navigation):
        session.load_query(st.query_params.to_dict())
    session.live.run_started_at, session.downloads, session._comparison = time.time(), [], None
    st.session_state["session"] = _sessions[session.live.token] = session
    return session
