import numpy as np
import pytest
from hypothesis import strategies as st

import pricing
from pricing.editing import edits
from pricing.editing.edits import with_substitution
from pricing.editing.parameters import get_parameters
from pricing.model.demand import CURVES, TIME_FACTORS
from pricing.model.files import PRESETS, parse_scenario
from pricing.ui.shared.links import Experiment, from_query, to_query
from tests.helpers.fuzzing import fuzz
from tests.helpers.naive import build_random_scenario

VALID_TOML = pricing.to_toml(pricing.load_scenario("env4"))
MINIMAL_TOML = """horizon = 3
[[typology]]
inventory = 2
prices = [1, 2]
demand = { kind = "linear", alpha = 2, beta = 1 }
[[target]]
period = 2
revenue = 3
penalty = 1
"""


@pytest.mark.parametrize("seed", range(20))
def test_scenario_round_trips_through_toml_and_link(seed):
    scenario = pricing.with_value(build_random_scenario(seed), ("name",), 'é "=1+1" <b>x</b>')
    experiment = Experiment(scenario, ("myopic", "dqn"), 40, seed)
    assert parse_scenario(pricing.to_toml(scenario).encode()) == scenario
    assert from_query(to_query(experiment)) == experiment


def test_parse_scenario_accepts_bom_crlf_and_capitalised_kind():
    assert parse_scenario(
        MINIMAL_TOML.replace("linear", "Linear").replace("\n", "\r\n").encode("utf-8-sig")
    ) == parse_scenario(MINIMAL_TOML.encode())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inventory = 2", "inventory = -2", "typology 1, inventory: should be greater than or equal to 0"),
        ("inventory = 2", "inventory = 2.5", "typology 1, inventory: should be a valid integer"),
        ("inventory = 2", "inventory = true", "typology 1, inventory: should be a number"),
        ("inventory = 2", "invntory = 2", "typology 1, invntory: unknown key. Did you mean 'inventory'"),
        ("penalty", "mu", "target 1, mu: unknown key. Did you mean 'penalty'"),
        ("alpha = 2", "alpha = nan", "typology 1, demand.alpha: should be a finite number"),
        ("revenue = 3", "revenue = inf", "target 1, revenue: should be a finite number"),
        ("[1, 2]", "[]", "typology 1, prices: should not be empty"),
        ("[1, 2]", "[1, -2]", "typology 1, prices 2: should be greater"),
        ("[1, 2]", "[1, 1]", "prices lists 1 more than once"),
        ("[1, 2]", "{ min = 2, max = 1, count = 3 }", r"prices: min \(2\) should be below max"),
        ("[1, 2]", "{ min = 1, max = 2, count = 1000000000 }", "prices.count: should be less"),
        ("period = 2", "period = 4", "target 1, period: 4 is after the horizon"),
        ('"linear"', '"linaer"', "unknown kind. Did you mean 'linear'"),
        ("beta = 1", "beta = 1, season = [1]", "demand.season: has 1 factors for 3 periods"),
        ("beta = 1", "beta = 1, growth = 1, season = [1, 1, 1]", "one time factor"),
        ("beta = 1", "beta = 1, log_quadratic = [900, 0, 0]", "demand: is infinite"),
        ("horizon = 3", "", "horizon: is missing"),
        ("horizon = 3", "horizon = 3\nversion = 2", "needs a newer release"),
        ("[[typology]]", "[typology]", r"written \[\[typology\]\]"),
        ("horizon = 3", "horizon 3", "not valid TOML.*line 1"),
    ],
)
def test_validation_error_names_the_field(old, new, message):
    with pytest.raises(pricing.InputError, match=message):
        parse_scenario(MINIMAL_TOML.replace(old, new).encode())


@fuzz(
    st.integers(0, len(VALID_TOML)),
    st.integers(0, 8),
    st.text('0123456789e-.[]{}="\n,infa', max_size=8) | st.text(max_size=4),
)
def test_corrupt_toml_parses_or_raises_input_error(start, length, noise):
    try:
        scenario = parse_scenario((VALID_TOML[:start] + noise + VALID_TOML[start + length :]).encode())
    except pricing.InputError as error:
        assert str(error)
    else:
        assert np.isfinite(scenario.world.rates).all()


@fuzz(st.integers(0, 150), st.text(max_size=3))
def test_corrupt_link_is_rejected_or_decodes_unchanged(start, noise):
    experiment = Experiment(build_random_scenario(1))
    query = to_query(experiment)
    try:
        decoded = from_query(query | {"scenario": query["scenario"][:start] + noise + query["scenario"][start + 1 :]})
    except pricing.InputError as error:
        assert "damaged" in str(error)
    else:
        assert decoded == experiment


@pytest.mark.parametrize(
    "query",
    [
        {"scenario": "A" * 7000},
        {"seed": "x"},
        {"seed": "-1"},
        {"episodes": "9999999"},
        {"methods": "zzz"},
        {"preset": "/etc/passwd"},
    ],
)
def test_invalid_link_is_rejected(query):
    with pytest.raises(pricing.InputError):
        from_query(query)


@pytest.mark.parametrize("kind", CURVES)
@pytest.mark.parametrize("factor", TIME_FACTORS)
def test_changing_demand_form_approximately_preserves_mean_rate(kind, factor):
    scenario = pricing.load_scenario("env1")
    changed = edits.with_time_factor(edits.with_demand_kind(scenario, 0, kind), 0, factor)
    assert changed.typologies[0].demand.kind == kind
    assert changed.world.rates.mean() == pytest.approx(scenario.world.rates.mean(), rel=0.25)
    assert edits.with_prices(edits.with_horizon(changed, 12), 0, [0.5, 1]).world.rates.shape == (12, 1, 2)


@pytest.mark.parametrize("preset", PRESETS)
def test_parameter_range_contains_value_and_is_stable_under_edits(preset):
    scenario = pricing.load_scenario(preset)
    for path, parameter in get_parameters(scenario).items():
        editable_scenario = with_substitution(scenario, 0.5) if path[-1] == "substitution" else scenario
        updated = get_parameters(pricing.with_value(editable_scenario, path, parameter.high), scenario)[path]
        assert parameter.low <= parameter.value <= parameter.high
        assert (updated.low, updated.high, updated.step, updated.value) == (
            parameter.low,
            parameter.high,
            parameter.step,
            parameter.high,
        )
