"""Tests of current Python syntax in method files: in a run, a study and a worker that returns its policy."""

import itertools
import pickle

import pytest

import pricing
from pricing.methods.custom.pickling import dump_user_code
from pricing.methods.custom.serialization import pack_method
from pricing.methods.registry import load_method
from pricing.methods.run_config import RunConfig
from tests.helpers.naive import NaiveSolver

ENV1 = pricing.load_scenario("env1")
HEADER = "import dataclasses, enum, itertools, threading, typing, pricing\n"
LEARNER = "\n@pricing.learner\ndef mine(env, episodes, seed):\n    return lambda period, stock, revenue: get_price()"
# Each defines get_price, which returns 1.3.
SOURCES = {
    "type_checking": """
if typing.TYPE_CHECKING:
    from nowhere import Price
@dataclasses.dataclass
class Plan:
    price: Price
class Pair(typing.NamedTuple):
    plan: Plan
    other: Price | None = None
def get_price(unused: Price = None) -> Price: return Pair(Plan(1.3)).plan.price""",
    "type_alias": """
type Price = float
type Choices = typing.Literal[1.3]
type Pairs[T] = list[tuple[T, T]]
class Box[T]:
    def __init__(self, value: T): self.value = value
def get_price[T](unused: Pairs[T] = ()) -> Price: return Box(typing.get_args(Choices.__value__)[0]).value""",
    "lazy_import": """
lazy import statistics
lazy import not_installed
lazy import neighbour
lazy from package.prices import HALF
def get_price(): return statistics.mean([neighbour.get_half() + HALF])""",
    "cycle": "prices = itertools.cycle([1.3, 1.3, 1.3])\ndef get_price(): return next(prices)",
    "lock": "lock = threading.Lock()\ndef get_price():\n    with lock: return 1.3",
    "frozendict": "PRICES = frozendict(a=1.3)\ndef get_price(): return PRICES['a']",
}
# These cannot be pickled, so the worker runs the source.
UNPICKLABLE_SOURCES = {
    "count": """
import neighbour
counter = itertools.count(1)
def get_price(): return next(counter) and 2 * neighbour.get_half()"""
}


@pytest.fixture(autouse=True)
def method_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "neighbour.py").write_text("lazy from package import prices\ndef get_half(): return prices.HALF")
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "prices.py").write_text("HALF = 0.65")
    for name, source in (SOURCES | UNPICKLABLE_SOURCES).items():
        (tmp_path / f"uses_{name}.py").write_text(HEADER + source + LEARNER)
    return tmp_path


@pytest.fixture(scope="module")
def expected_reward():
    return pytest.approx(NaiveSolver(ENV1).compute_value(lambda *_: [1.3]))


@pytest.mark.slow
def test_files_run_in_a_study(expected_reward):
    files = [f"uses_{name}.py" for name in SOURCES | UNPICKLABLE_SOURCES]
    runs = pricing.run_study(pricing.Grid([ENV1], files, [5], [0]), "runs.csv", workers=2)
    assert runs["error"].tolist() == [""] * len(files) and runs["reward"].tolist() == [expected_reward] * len(files)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES | UNPICKLABLE_SOURCES)
def test_packed_method_runs_without_its_files(method_directory, expected_reward, name):
    assert pricing.run(ENV1, f"uses_{name}.py").reward.value == expected_reward
    pickled = pickle.dumps(pack_method(load_method(f"uses_{name}.py")))
    for path in method_directory.rglob("*.py"):
        path.unlink()
    policy = pickle.loads(pickled).run(ENV1, RunConfig(5)).policy
    if name in SOURCES:  # as a worker returns it to the server
        policy = pickle.loads(dump_user_code(policy))
    assert pricing.evaluate(ENV1, policy).expected_reward == expected_reward


def test_rule_and_planner_may_have_unresolvable_annotations(expected_reward):
    def plan(scenario: Missing, price: Missing = 1.3):  # noqa: F821
        def rule(period: Missing, stock, revenue) -> Missing:  # noqa: F821
            return price

        return rule

    runs = pricing.run_study(pricing.Grid([ENV1], [pricing.planner(plan)]), "runs.csv", workers=1)
    assert runs["reward"].item() == expected_reward


@pytest.mark.parametrize("consumed", range(8))
def test_cycle_is_pickled_at_its_position(consumed):
    cycle = itertools.cycle("abc")
    list(itertools.islice(cycle, consumed))
    duplicate = pickle.loads(dump_user_code(cycle))
    assert [list(itertools.islice(items, 5)) for items in (cycle, duplicate)] == [list("abc" * 5)[consumed:][:5]] * 2
