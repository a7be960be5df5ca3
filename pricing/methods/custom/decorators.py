"""The decorators `@pricing.planner` and `@pricing.learner`, and the methods that they create."""

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, overload

from pricing.methods.base import Learner, Method, Planner
from pricing.methods.custom.conversion import convert_to_policy, prepare_policy
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.market import Market
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.rl.gym_env import Encoding, MarketEnv
from pricing.rl.observation import View, check_joint_actions
from pricing.utils.errors import InputError
from pricing.utils.random_state import preserve_rng_state
from pricing.utils.type_validation import validate_type
from pricing.utils.user_errors import MethodError, format_definition_location, get_signature, wrap_user_errors

Function = Callable[..., Any]
# Stable-Baselines3 completes its last rollout, so a learner may exceed its budget by this fraction.
BUDGET_TOLERANCE = 0.05
BROKEN_DIGEST = "broken"  # replaces the digest of code that cannot be run


@dataclass(frozen=True)
class FunctionMethod(Method):
    function: Function = field(repr=False)
    source_digest: str = field(default="", repr=False)  # set when its file is read, or when it is packed
    option_names: tuple[str, ...] = field(default=(), repr=False)  # the function's parameters that have defaults
    load_from_source: Callable[[], Function] | None = field(default=None, repr=False, compare=False)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    @property
    def code_digest(self) -> str:
        return self.source_digest

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        if self.option_names:
            config.merge_options(**dict.fromkeys(self.option_names))
        elif not isinstance(self.function, BrokenFunction):
            super().validate_run(scenario, config)

    def run(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        if isinstance(self.function, PackedFunction):
            # Load before the timer starts and the generators are seeded, because loading may import torch.
            return replace(self, function=self.function.load()).run(scenario, config)
        return super().run(scenario, config)

    @contextmanager
    def _seed_global_generators(self, seed: int) -> Iterator[None]:
        """Seed the global random generators within the block, and restore their states afterwards."""
        with preserve_rng_state(seed):
            if torch := sys.modules.get("torch"):
                with torch.random.fork_rng(devices=[]):
                    torch.manual_seed(seed)
                    yield
            else:
                yield

    def _convert_return_value(self, return_value: Any, mdp: PricingMDP, encoding: Encoding | None = None) -> Policy:
        try:
            return convert_to_policy(return_value, mdp, encoding)
        except MethodError:
            raise
        except InputError as error:
            raise MethodError(f"{format_definition_location(self.function)}{error}") from None


@dataclass(frozen=True)
class FunctionPlanner(FunctionMethod, Planner):
    def get_caveat(self, scenario: Scenario) -> str:
        """Name the effects and price rules that a built-in textbook planner ignores."""
        ignored = [
            *scenario.world.effects.names,
            *["the price rules"] * (not scenario.dynamics.constraints.is_unconstrained),
        ]
        return f"Plans without {' or '.join(ignored)}." if ignored and not self.is_user_defined else ""

    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        with self._seed_global_generators(0):
            start_time = time.perf_counter()
            with wrap_user_errors():
                return_value = self.function(scenario, **config.options)
            elapsed_seconds = time.perf_counter() - start_time
            return MethodOutput(
                prepare_policy(self._convert_return_value(return_value, scenario.world), scenario.world),
                elapsed_seconds=elapsed_seconds,
            )


@dataclass(frozen=True)
class ExternalPolicyMethod(FunctionPlanner):
    """A method that returns an existing policy, whose training data are unknown."""

    @classmethod
    def from_policy(cls, name: str, policy: Any) -> ExternalPolicyMethod:
        return cls(f"python:{name}", name, "", "A policy of your own.", lambda _: policy, is_user_defined=True)


@dataclass(frozen=True)
class FunctionLearner(FunctionMethod, Learner):
    view: View = field(default="raw", repr=False)
    joint: bool = field(default=False, repr=False)

    is_slow = True

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        super().validate_run(scenario, config)
        if self.joint:
            check_joint_actions(scenario.dynamics)

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        return config.episodes * scenario.horizon / (3000 if self.is_user_defined else 15_000)

    def _compute_output(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        mdp, market = scenario.world, Market(scenario.world)
        env, encoding = MarketEnv(market, self.view, self.joint), Encoding(mdp.dynamics, self.view, self.joint)
        env.reset(seed=config.seed)
        env.action_space.seed(config.seed)
        output, checkpoints, elapsed_seconds = None, sorted(config.checkpoints, reverse=True), 0.0
        with self._seed_global_generators(config.seed):
            start_time = time.perf_counter()
            for output in self._iterate_outputs(env, config):
                if config.callback and checkpoints and checkpoints[-1] <= env.episodes_used:
                    elapsed_seconds += time.perf_counter() - start_time
                    checkpoints = [episodes for episodes in checkpoints if episodes > env.episodes_used]
                    current_policy = self._convert_return_value(output, mdp, encoding)
                    should_continue = config.callback(Snapshot(current_policy, env.episodes_used, elapsed_seconds))
                    start_time = time.perf_counter()
                    if not should_continue:
                        break
            elapsed_seconds += time.perf_counter() - start_time
            policy = prepare_policy(self._convert_return_value(output, mdp, encoding), mdp)
        is_over_budget = env.episodes_used > config.episodes * (1 + BUDGET_TOLERANCE)
        note, record = f"Over its budget of {config.episodes:,}." * is_over_budget, market.recorder.build_record()
        return MethodOutput(policy, env.episodes_used, elapsed_seconds, note=note, episode_record=record)

    def _iterate_outputs(self, env: MarketEnv, config: RunConfig) -> Iterator[Any]:
        """Yield each value that the function yields, and then its return value unless that is None."""
        with wrap_user_errors():
            output = self.function(env, config.episodes, config.seed, **config.options)
            return_value = (yield from output) if inspect.isgenerator(output) else output
        if return_value is not None:
            yield return_value


@dataclass(frozen=True)
class PackedFunction:
    """A picklable proxy for a user-defined function. Each run loads a new copy, so runs share no state."""

    load: Callable[[], Function]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.load()(*arguments, **options)


@dataclass(frozen=True)
class BrokenFunction:
    """A placeholder for a function that cannot be run, so that only that method's runs fail."""

    reason: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise MethodError(self.reason)


def _build_method_fields(function: Function, name: str | None, *arguments: str) -> dict[str, Any]:
    validate_type("function", function, Callable)
    validate_type("name", name, str | None)
    try:
        signature = get_signature(function)
        signature.bind(*arguments)
    except TypeError:
        raise MethodError(
            f"{format_definition_location(function)}The function should take {', '.join(arguments)}. "
            f"Give any other a default."
        ) from None
    title = name or getattr(function, "__name__", "mine").strip("<>")
    options = list(signature.parameters.values())[len(arguments) :]
    summary = (inspect.getdoc(function) or "A method of your own.").splitlines()[0]
    return {
        "name": f"python:{title}",
        "title": title,
        "colour": "",
        "summary": summary,
        "function": function,
        "is_user_defined": True,
        "option_names": tuple(option.name for option in options if option.default is not option.empty),
    }


@overload
def planner(function: Function, /, *, name: str | None = None) -> FunctionPlanner: ...
@overload
def planner(*, name: str | None = None) -> Callable[[Function], FunctionPlanner]: ...
def planner(function: Function | None = None, /, *, name: str | None = None) -> Any:
    """Create a method from a function that receives the true demand model.

    Parameters
    ----------
    function
        `function(scenario)` returns a rule or a `Policy`. Further parameters need defaults, and become
        the method's options.
    name
        The method's title. The default is the function's name.

    Returns
    -------
    FunctionPlanner
        The method, or a decorator if `function` is omitted.

    Raises
    ------
    MethodError
        If `function` cannot be called with `scenario` alone.
    """
    if function is None:
        return partial(planner, name=name)
    return FunctionPlanner(**_build_method_fields(function, name, "scenario"))


@overload
def learner(
    function: Function, /, *, name: str | None = None, view: View = "raw", joint: bool = False
) -> FunctionLearner: ...
@overload
def learner(
    *, name: str | None = None, view: View = "raw", joint: bool = False
) -> Callable[[Function], FunctionLearner]: ...
def learner(
    function: Function | None = None, /, *, name: str | None = None, view: View = "raw", joint: bool = False
) -> Any:
    """Create a method from a function that receives only a Gymnasium environment.

    Parameters
    ----------
    function
        `function(env, episodes, seed)` returns a Stable-Baselines3 model, a function from an observation
        to an action, a rule or a `Policy`. If it yields these during training, the Train page shows its
        progress. Further parameters need defaults, and become the method's options.
    name
        The method's title. The default is the function's name.
    view
        The observation encoding, as in `MarketEnv`.
    joint
        Whether an action is one index into all price combinations, instead of one index per typology.

    Returns
    -------
    FunctionLearner
        The method, or a decorator if `function` is omitted.

    Raises
    ------
    MethodError
        If `function` cannot be called with `env`, `episodes` and `seed` alone.
    """
    if function is None:
        return partial(learner, name=name, view=view, joint=joint)
    return FunctionLearner(**_build_method_fields(function, name, "env", "episodes", "seed"), view=view, joint=joint)
