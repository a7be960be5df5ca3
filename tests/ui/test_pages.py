import json
import time

import numpy as np
import pandas as pd
import pytest

import pricing
from benchmarks.scenarios import build_large_stock_scenario
from pricing.methods.base import Trainer
from pricing.methods.registry import METHODS
from pricing.model.files import PRESETS
from pricing.study.scaling import build_scaled_scenario
from pricing.ui.lessons.catalogue import LESSONS, start_lesson
from pricing.ui.shared.client_state import get_client_state
from pricing.ui.shared.page import MENU
from tests.helpers.app_driver import (
    assert_valid_page,
    find_app_widget,
    get_app_charts,
    get_app_scenario,
    get_app_text,
    open_app_page,
)
from tests.helpers.naive import build_random_scenario, build_single_typology_scenario

EXPLORE_TABS = ["Policy and outcome", "Why this price?", "Revenue curves", "Data budget", "Fitted demand"]
STUDY_TABS = [
    "Learning curves",
    "Violins",
    "The paper's claims",
    "Experiments",
    "Training time",
    "Scaling",
    "Your scenario",
]


@pytest.fixture(autouse=True)
def skip_component_discovery(monkeypatch):
    """Disable component discovery, which reads every installed package's metadata for each AppTest."""
    monkeypatch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", lambda *_, **__: [])


@pytest.mark.slow
@pytest.mark.parametrize("page", MENU)
def test_page_loads_from_link_and_every_control_has_help(page):
    scenario = pricing.with_value(pricing.load_scenario("env4"), ("target", 0, "penalty"), 3)
    app = open_app_page(page, scenario)
    assert get_app_scenario(app) == scenario and not app.error
    kinds = ("slider", "select_slider", "number_input", "selectbox", "multiselect", "toggle", "text_input", "button")
    assert not [widget.label for kind in kinds for widget in app.get(kind) if not widget.help]


@pytest.mark.slow
@pytest.mark.parametrize("view", EXPLORE_TABS)
@pytest.mark.parametrize("preset", [name for name in PRESETS if name not in ("env3", "env5-printed")])
def test_tab_renders_with_all_methods(preset, view):
    # A learner that trains in a worker would keep it busy for each preset.
    methods = [name for name, method in METHODS.items() if isinstance(method, Trainer) or not method.is_slow]
    methods += ["q-learning", "online-dp"] * (preset == "env1")
    app = open_app_page(scenario=pricing.load_scenario(preset), methods=methods, tab=view)
    assert get_app_charts(app) and not app.error


EXTREME_SCENARIOS = {
    "no stock": build_single_typology_scenario(0, 1, [1], [(1, 5, 2)], kind="linear", alpha=0, beta=0),
    "free": build_single_typology_scenario(3, 2, [0], kind="linear", alpha=1e9, beta=0),
    "2,000 units": build_large_stock_scenario(2000, horizon=15),
    "20 typologies": build_scaled_scenario(20),
    **{f"random {seed}": build_random_scenario(seed) for seed in range(4)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTREME_SCENARIOS)
def test_extreme_scenario_renders_in_every_tab(name):
    states = [{"tab": view} for view in EXPLORE_TABS] + [{"show": "One more unit"}, {"show": "Value", "fix": "on"}]
    for state in states:
        methods = "optimal", "fitted-dp", "fixed-price"
        app = open_app_page(scenario=EXTREME_SCENARIOS[name], methods=methods, **state)
        assert get_app_charts(app) or "has no stock" in get_app_text(app)
    app = open_app_page("Play", EXTREME_SCENARIOS[name])
    for _ in range(EXTREME_SCENARIOS[name].horizon):
        if "Season over" in get_app_text(app):
            break
        assert_valid_page(find_app_widget(app, "button", "Sell in period").click().run())
    assert "luck gave" in get_app_text(app)


@pytest.mark.slow
def test_penalty_edit_updates_results_and_reset_restores_them():
    app = open_app_page()
    assert "15.39" in get_app_text(app) and "Trained on Env 2: 199,796 episodes" in get_app_text(app)
    find_app_widget(app, "button", "Pin baseline").click().run()
    find_app_widget(app, "slider", "Penalty μ").set_value(0.0).run()
    assert "17.28</b></span> <span>Δ +1.89" in get_app_text(app) and "Frozen PPO" in get_app_text(app)
    assert "baseline: Env 2." in get_app_text(app)
    assert "Frozen" not in get_app_text(find_app_widget(app, "button", "Reset").click().run())


@pytest.mark.slow
def test_validation_error_names_field_and_persists_until_valid_edit():
    app = open_app_page(typed="on")
    for label, value, field in [("Target period τ", 30, "after the horizon"), ("Demand level α", -1.0, "demand.alpha")]:
        find_app_widget(app, "number_input", label).set_value(value).run()
        assert field in app.run().sidebar.error[-1].value.replace("\\", "")
        assert get_app_scenario(app) == pricing.load_scenario("env2")
    assert not find_app_widget(app, "number_input", "Demand level α").set_value(2.5).run().error


def test_corrupt_link_shows_message_and_loads_default_scenario():
    app = open_app_page(query={"scenario": "eNqrVsrIL8qsys9T"})
    assert "damaged" in get_app_text(app) and get_app_scenario(app) == pricing.load_scenario("env2")


def test_edits_are_isolated_between_clients():
    first, second = open_app_page(), open_app_page()
    find_app_widget(first, "slider", "Stock N").set_value(2).run()
    assert get_app_scenario(second.run()) == pricing.load_scenario("env2") != get_app_scenario(first)


_SLOW_BUTTON_PREFIXES = ("retrain", "train", "run_")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "seed"), [*(("Explore", seed) for seed in range(3)), ("Play", 5), ("What if", 6), ("Your data", 7)]
)
def test_random_control_sequences_render_without_errors(page, seed):
    rng = np.random.default_rng(seed)
    app = open_app_page(
        page,
        pricing.load_scenario(PRESETS[seed % 2 * 3]),
        ("optimal", "fixed-price", "ppo"),
        tab=EXPLORE_TABS[seed % 5],
    )
    for _ in range(15 if page == "What if" else 30):  # each What if step runs a full sweep
        kinds = ("slider", "number_input", "selectbox", "toggle", "button", "text_input", "button_group")
        widgets = [
            w
            for kind in kinds
            for w in app.get(kind)
            if not w.disabled and not (w.key or "").startswith(_SLOW_BUTTON_PREFIXES)
        ]
        widget = widgets[rng.integers(len(widgets))]
        if widget.type == "button":
            widget.click()
        elif widget.type == "toggle":
            widget.set_value(not widget.value)
        elif widget.type == "selectbox":
            widget.select_index(int(rng.integers(len(widget.options))))
        elif widget.type == "button_group":
            option = str(rng.choice(widget.options))
            widget.set_value([option] if isinstance(widget.value, list) else option)
        elif widget.type == "text_input":
            widget.set_value(str(rng.choice(["", "=1+1", "1 2 3", "NaN", "-1"])))
        elif not isinstance(widget.value, tuple):
            bounds = (
                (-1 if widget.min is None else widget.min, min(50 if widget.max is None else widget.max, 50))
                if widget.type == "number_input"
                else (widget.min, widget.max)
            )
            widget.set_value(type(widget.step if widget.value is None else widget.value)(bounds[rng.integers(2)]))
        assert_valid_page(app.run())


@pytest.mark.slow
@pytest.mark.parametrize("name", LESSONS)
def test_lesson_loads_its_question_and_scenario(name):
    app = assert_valid_page(open_app_page("Lessons").button(key=name).click().run())
    assert (
        LESSONS[name].text.question in get_app_text(app)
        and get_app_scenario(app) == LESSONS[name].link.experiment.scenario
    )


@pytest.mark.slow
@pytest.mark.parametrize("view", STUDY_TABS)
@pytest.mark.parametrize("family", ["The paper's", "Ours"])
def test_study_page_renders_each_tab(view, family):
    app = open_app_page(
        "Study", study_tab=view, settings=family, budget="Really used" if family == "Ours" else "Asked for"
    )
    assert not app.error and not app.info and "No data" not in get_app_text(app)


def rerun_until(app, predicate):
    deadline = time.monotonic() + 120
    while not predicate():
        assert time.monotonic() < deadline and not app.error
        time.sleep(0.3)
        assert_valid_page(app.run())


@pytest.mark.slow
def test_training_is_deduplicated_and_reports_cache_hit():
    app = open_app_page("Train", train_episodes=100)
    app.button(key="train").click().run()
    rerun_until(app, lambda: app.session_state["session"].client_state.agents)
    assert "Trained in" in get_app_text(app) and "cache" not in get_app_text(app)
    assert "this very training" in app.button(key="train").click().run().info[0].value
    assert "PPO #1" in get_app_text(
        assert_valid_page(app.switch_page("app.py").run())
    ) and "PPO #2" not in get_app_text(app)
    second_app = open_app_page("Train", train_episodes=100).button(key="train").click().run()
    rerun_until(second_app, lambda: second_app.session_state["session"].client_state.agents)
    assert "From the cache" in get_app_text(second_app) and "Trained in" not in get_app_text(second_app)


@pytest.mark.slow
def test_retraining_discards_agent_without_improvement():
    scenario = pricing.with_value(pricing.load_scenario("env2"), ("target", 0, "penalty"), 5)
    app = (
        find_app_widget(open_app_page(scenario=scenario, methods=["ppo"], episodes=200), "button", "Retrain")
        .click()
        .run()
    )
    rerun_until(app, lambda: app.info)
    initial_reward = pricing.evaluate(scenario, pricing.pretrained(scenario, "ppo")).expected_reward
    assert f"no more than the {initial_reward:.2f} that it started from" in app.info[0].value.replace("\\", "")
    assert not app.session_state["session"].client_state.agents


@pytest.mark.slow
def test_custom_study_shows_edited_title_and_stale_warning():
    app = open_app_page("Study", pricing.load_scenario("env4"), study_tab="Your scenario", study_methods="fitted dp")
    find_app_widget(app, "slider", "Penalty μ").set_value(3.0).run()
    find_app_widget(app, "button", "Run 6 runs").click().run()
    _, job = app.session_state["session"].client_state.studies["own_study"]
    rerun_until(app, lambda: not job.is_active and get_app_charts(app))
    assert len(job.events) == 6 and "Env 4 with Penalty μ = 3" in get_app_text(app) and not app.warning
    assert "Out of date: the scenario" in find_app_widget(app, "slider", "Stock N").set_value(4).run().warning[0].value


@pytest.mark.slow
def test_sales_log_opens_as_scenario_in_explorer():
    app = assert_valid_page(
        find_app_widget(open_app_page("Your data", data_tab="One product"), "button", "Try the example").click().run()
    )
    assert [metric.label for metric in app.metric] == [
        "This plan's price in that state",
        "Expected gain over the best fixed price",
    ]
    assert_valid_page(find_app_widget(app, "button", "Open in the explorer").click().run())
    assert get_app_scenario(app).dynamics.inventory.tolist() == [240]


def test_game_in_progress_is_not_evicted():
    client_state, scenario = get_client_state(None), pricing.load_scenario("env1")
    client_state.get_game(scenario, 0).play_turn([3])
    for season in range(1, 200):
        client_state.get_game(scenario, season)
    assert len(get_client_state(client_state.token).get_game(scenario, 0).turns) == 1 and len(client_state.games) <= 50


@pytest.mark.slow
def test_penalty_sweep_includes_optimal_reward_at_highest_penalty():
    chart = get_app_charts(open_app_page("What if", pricing.load_scenario("env4")))[0]
    rows = pd.DataFrame(json.loads(chart["tables"]["main"]))
    expected_reward = pricing.solve(
        pricing.with_value(pricing.load_scenario("env4"), ("target", 0, "penalty"), 10)
    ).value
    assert rows.query("title == 'Optimal' and value == 10")["reward"].item() == pytest.approx(expected_reward)


@pytest.mark.slow
def test_finished_training_does_not_change_methods_of_new_lesson():
    app = open_app_page("Train", train_episodes=100).button(key="train").click().run()
    session = app.session_state["session"]
    start_lesson(session, LESSONS["when-rl-beats-dp"])
    methods = session.experiment.methods
    rerun_until(app, lambda: session.client_state.agents)
    assert session.experiment.methods == methods


def test_resent_value_of_replaced_slider_does_not_undo_reset():
    """A polling request that the browser sent before it drew the new slider still holds the old slider's value."""
    app = open_app_page(scenario=pricing.load_scenario("env2"), methods=("optimal",))
    find_app_widget(app, "slider", "Penalty μ").set_value(0.0).run()
    old_slider = find_app_widget(app, "slider", "Penalty μ").set_value(0.0)
    old_states = app._tree.get_widget_states()
    find_app_widget(app, "button", "Reset").click().run()
    assert find_app_widget(app, "slider", "Penalty μ").id != old_slider.id
    app._run(old_states)
    assert find_app_widget(app, "slider", "Penalty μ").value == 4
