"""The registry of methods by name, shared by the pages, the command line and studies."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pricing.methods import bandits, generalist, online, planners, textbook
from pricing.methods.agents import AgentTrainer
from pricing.methods.base import Method
from pricing.methods.custom.loading import read_required_methods
from pricing.methods.custom.reloading import get_registered_methods
from pricing.methods.fitted import FittedDP
from pricing.methods.hybrid import HybridTrainer
from pricing.utils.errors import InputError, format_suggestion
from pricing.utils.type_validation import validate_type

_TUNED_SUMMARY = "Learns by trial, with settings that suit this problem."
_PAPER_SUMMARY = "Stable-Baselines3's defaults, as in the paper."

OPTIMAL = planners.OptimalPlanner("optimal", "Optimal", "#7a7a7a", "DP on the true demand: the reference.")
FIXED_PRICE = planners.FixedPricePlanner("fixed-price", "Fixed price", "#b4a800", "The best constant prices.")
_BUILT_IN_METHODS = (
    OPTIMAL,
    FittedDP(
        "fitted-dp", "Fitted DP", "#0072b2", "DP on demand fitted by likelihood, with any effects that the data show."
    ),
    FittedDP(
        "fitted-dp-blind",
        "Blind DP",
        "#78c0a8",
        "Fitted DP that assumes, as the paper does, no rival, no substitutes and no hidden level.",
        ignores_effects=True,
    ),
    FittedDP(
        "fitted-dp-paper",
        "Fitted DP (paper)",
        "#e49ccc",
        "Least squares on sales, and rounded revenue, as in the paper.",
        ignores_effects=True,
    ),
    online.OnlineDP("online-dp", "Online DP", "#5544aa", "Replans on its posterior over demand as sales come in."),
    online.CertaintyEquivalence(
        "certainty-equivalence", "Certainty equivalence", "#aa88ff", "DP on the current estimate, without exploration."
    ),
    online.PosteriorSampling(
        "psrl", "Posterior sampling", "#bb88aa", "DP on one draw from the posterior in each episode."
    ),
    online.ExploreThenCommit(
        "explore-then-commit", "Explore then commit", "#dd9988", "Random prices at first, and then DP on one fit."
    ),
    bandits.ThompsonSamplingUpdate(
        "ts-update", "TS-update", "#7e3648", "Samples each price's demand, and solves an LP for the remaining stock."
    ),
    bandits.CappedUCB("ucb", "UCB", "#a224fc", "The price with the best upper confidence bound, given the stock."),
    FIXED_PRICE,
    planners.MyopicPlanner("myopic", "Myopic", "#00c0fc", "The price that earns most in this period alone."),
    planners.DecomposedPlanner(
        "decomposed-dp",
        "Decomposed DP",
        "#9078fc",
        "Chooses each typology's price on its own, with the targets in view.",
    ),
    planners.ThompsonPlanner(
        "thompson",
        "Thompson",
        "#4848cc",
        "Draws a level from its belief in each period, and prices as if it were true.",
    ),
    replace(textbook.fluid, name="fluid", title="Fluid plan", colour="#605490", is_user_defined=False),
    replace(textbook.resolve, name="resolve", title="Re-solving", colour="#fc6c6c", is_user_defined=False),
    replace(textbook.q_learning, name="q-learning", title="Q-learning", colour="#b478a8", is_user_defined=False),
    AgentTrainer("dqn", "DQN", "#a81878", _TUNED_SUMMARY, "dqn"),
    AgentTrainer("a2c", "A2C", "#18a86c", _TUNED_SUMMARY, "a2c"),
    AgentTrainer("ppo", "PPO", "#d55e00", _TUNED_SUMMARY, "ppo"),
    AgentTrainer("dqn-paper", "DQN (paper)", "#90c054", _PAPER_SUMMARY, "dqn"),
    AgentTrainer("a2c-paper", "A2C (paper)", "#6c6000", _PAPER_SUMMARY, "a2c"),
    AgentTrainer("ppo-paper", "PPO (paper)", "#b478e4", _PAPER_SUMMARY, "ppo"),
    generalist.GeneralistPlanner(
        generalist.GENERALIST_NAME, "PPO generalist", "#fc84f0", "One agent for a whole range of markets."
    ),
    HybridTrainer(
        "hybrid",
        "Hybrid",
        "#905454",
        "Fits demand, then trains PPO in the fitted simulator. It beats Fitted DP nowhere on the study's map.",
    ),
)
METHODS: dict[str, Method] = {method.name: method for method in _BUILT_IN_METHODS}
AGENT_METHOD_NAMES = tuple(name for name, method in METHODS.items() if isinstance(method, AgentTrainer))


# A built-in method's name, `mine.py:flat`, or a function under `@pricing.planner` or `@pricing.learner`.
MethodSpec = str | Method | Callable[..., Any]
_FILE_SPEC_PATTERN = re.compile(r"(?P<file>.+?\.py)(?::(?P<function>\w+)(?=:|$))?(?::(?P<options>.*))?", re.IGNORECASE)


def get_available_methods() -> dict[str, Method]:
    """Return the built-in methods and those from the server's `--methods` files."""
    return METHODS | {method.name: method for method in deduplicate_methods(get_registered_methods().values())}


def find_method(name: str) -> Method:
    """Look up a method by `name`, which may be untrusted and is never opened as a path."""
    validate_type("method", name, str)
    if method := METHODS.get(name.lower()) or get_available_methods().get(name):
        return method
    raise InputError(f"Unknown method '{name[:60]}'. {format_suggestion(name, METHODS)}")


def load_methods(spec: MethodSpec) -> tuple[list[Method], str]:
    """Return the methods of `spec` and its options text. A named file is executed, and defaults to all its methods."""
    if isinstance(spec, Method):
        return [spec], ""
    if callable(spec):
        name = getattr(spec, "__name__", "the function")
        raise InputError(f"Write @pricing.planner or @pricing.learner above {name}, to make a method of it.")
    validate_type("method", spec, str)
    if not (match := _FILE_SPEC_PATTERN.fullmatch(spec)):
        name, _, options = spec.partition(":")
        return [find_method(name)], options
    methods, name = read_required_methods(Path(match["file"])).methods, match["function"]
    if name and name not in methods:
        raise InputError(f"{match['file']} has no method '{name[:60]}'. {format_suggestion(name, methods)}")
    return [methods[name]] if name else list(methods.values()), match["options"] or ""


def load_method(spec: MethodSpec) -> Method:
    methods, options = load_methods(spec)
    if options:
        raise InputError(f"Give the options '{options[:60]}' separately from the method's name.")
    if len(methods) > 1:
        raise InputError(f"Name one method: {', '.join(method.name for method in methods)}.")
    return methods[0]


def deduplicate_methods(methods: Iterable[Method]) -> list[Method]:
    """Return each method once. Charts key on titles, so a user-defined duplicate is titled by its name."""
    methods_by_name: dict[str, Method] = {}
    for method in methods:
        existing = methods_by_name.setdefault(method.name, method)
        if existing is not method and (
            existing.code_digest != method.code_digest if existing.code_digest else existing != method
        ):
            raise InputError(f"Two different methods are called {method.name}. Rename one, or give it a name=.")
    user_methods = [method for method in methods_by_name.values() if method.is_user_defined]
    title_counts = Counter(method.title.casefold() for method in (*_BUILT_IN_METHODS, *user_methods))
    retitled = {
        method.name: replace(method, title=method.name)
        for method in user_methods
        if title_counts[method.title.casefold()] > 1
    }
    return list((methods_by_name | retitled).values())
