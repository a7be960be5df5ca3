"""The commands of Play, the messages and downloads of Train, and the life cycle of lessons."""

from unittest.mock import Mock

import pytest

import pricing
from pricing.charts.explorer import build_season_charts
from pricing.game.season import Game
from pricing.methods.registry import find_method
from pricing.methods.run_config import RunConfig
from pricing.runs.results import TrainedMethod
from pricing.runs.training_progress import TrainingResult, train_with_progress
from pricing.ui.lessons.catalogue import LESSONS, start_lesson
from pricing.ui.lessons.files import Lesson, parse_lesson
from pricing.ui.shared import jobs
from pricing.ui.shared.client_state import get_client_state
from pricing.ui.shared.session import Session
from pricing.ui.train import agents, form
from tests.helpers.app_driver import assert_valid_page, find_app_widget, get_app_text, open_app_page
from tests.helpers.naive import build_single_typology_scenario
from tests.ui.test_pages import skip_component_discovery  # noqa: F401

ENV1 = pricing.load_scenario("env1")


def click_button(app, label):
    return assert_valid_page(find_app_widget(app, "button", label).click().run())


def get_played_prices(app, season):
    game = app.session_state["session"].client_state.get_game(ENV1, season)
    return [ENV1.dynamics.prices[0, turn.action[0, 0]] for turn in game.turns]


@pytest.mark.parametrize("is_same_request", [True, False])
def test_sell_uses_typed_season_and_displayed_price(is_same_request):
    app = open_app_page("Play", ENV1, ["optimal"])
    find_app_widget(app, "select_slider", "Your price").set_value("0.6").run()
    find_app_widget(app, "number_input", "Season number").set_value(30)
    click_button(app if is_same_request else app.run(), "Sell in period 1")
    assert (get_played_prices(app, 0), get_played_prices(app, 30)) == ([], [pytest.approx(0.6)])


@pytest.mark.parametrize(("label", "season"), [("Sell in period 2", 30), ("Restart", 30), ("Sell in period 2", -1)])
def test_command_for_started_game_is_discarded_when_season_is_typed(label, season):
    app = click_button(open_app_page("Play", ENV1, ["optimal"]), "Step")
    find_app_widget(app, "number_input", "Season number").set_value(season)
    click_button(app, label)
    assert (len(get_played_prices(app, 0)), get_played_prices(app, 30)) == (1, [])


def test_sell_out_ends_game_with_later_penalty_and_restart_can_be_undone():
    scenario = build_single_typology_scenario(2, 5, [1], [(4, 5, 2)], kind="linear", alpha=100, beta=0)
    app = click_button(open_app_page("Play", scenario, ["optimal"]), "Sell in period 1")
    text = get_app_text(app)
    assert "your 1 decision cost" in text and "sold out in period 1" in text
    assert app.session_state["session"].client_state.get_game(scenario, 0).reward == 2 - 2 * 3
    assert "Season over" not in get_app_text(click_button(app, "Restart"))
    assert "your 1 decision cost" in get_app_text(click_button(app, "Undo restart"))


def test_explorer_and_play_share_season_numbers():
    result = pricing.run(ENV1, "optimal")
    game = Game(ENV1, 30)
    game.follow_policy(result, ENV1.horizon)
    table = build_season_charts([result], 0, 30, ENV1.horizon)[0].table
    expected_prices = game.build_table("You")["price"].dropna().tolist()
    assert (table() if callable(table) else table)["price"].tolist() == expected_prices


def test_rejection_names_algorithm_and_persists_when_other_trainings_end(monkeypatch):
    pool = Mock(submit=lambda *_, **__: Mock(is_active=True, was_preempted=False, result=None, error="failed."))
    monkeypatch.setattr(jobs, "get_pool", lambda: pool)
    monkeypatch.setattr(jobs, "check_compute_permission", lambda: None)
    monkeypatch.setattr(jobs, "_format_provenance", lambda _: "")
    session = Session(get_client_state(None))
    jobs.start_trainings(session, "train", {name: {} for name in ("dqn", "a2c", "ppo", "q-learning")}, 40, 0)
    succeeded_job, failed_job, _ = (training.job for training in session.client_state.trainings)
    succeeded_job.result = TrainingResult(pricing.pretrained(ENV1, "dqn"), [], stopped=False)
    for job in (failed_job, succeeded_job):
        job.is_active = False
        jobs.collect_trainings(session)
    assert len(session.client_state.agents) == 1
    assert session.messages["train"].text == (
        "Q-learning did not start. You can run 3 trainings at once. A2C #2: failed."
    )


def test_q_learning_download_holds_its_prices(monkeypatch):
    result = pricing.run(ENV1, "q-learning", 40)
    monkeypatch.setattr(agents, "render_download_button", button := Mock())
    trained = TrainedMethod(find_method("q-learning"), ENV1, result.config, result.method_output)
    agents._render_price_table_download("own-1", trained)
    header, first_row = button.call_args.args[2]().decode("utf-8-sig").splitlines()[:2]
    assert header == "period,stock_1,revenue_so_far,price_1" and not button.call_args.kwargs["disabled"]
    assert float(first_row.split(",")[-1]) == pytest.approx(result.policy(1, [10])[0])


@pytest.mark.parametrize(("algorithms", "extra_titles"), [("ppo", []), ("hybrid,a2c-paper", ["A2C (paper)", "Hybrid"])])
def test_train_offers_variants_only_if_link_selects_them(algorithms, extra_titles):
    app = open_app_page("Train", query={"preset": "env1", "algorithms": algorithms})
    expected_titles = ["DQN", "A2C", "PPO", "Q-learning", *extra_titles]
    assert find_app_widget(app, "button_group", "Algorithms").options == expected_titles


def test_lesson_survives_edit_and_reset_but_ends_with_another_scenario():
    session = Session(get_client_state(None))
    start_lesson(session, LESSONS["beat-the-optimum"])
    session.edit_scenario(pricing.with_value(ENV1, ("horizon",), 7))
    session.open_scenario(ENV1)
    assert session.link.lesson == "beat-the-optimum"
    session.open_scenario(pricing.load_scenario("rival"))
    assert not session.link.lesson


def test_own_lesson_can_be_edited_removed_and_restored():
    app = open_app_page("Lessons")
    lessons, link = app.session_state["session"].client_state.lessons, LESSONS["why-fares-rise"].link
    lessons.extend(Lesson.from_link(link, title=title, question="Why?").to_toml().encode() for title in "AB")
    click_button(app.run(), "Edit")
    next(field for field in app.text_input if field.value == "B").set_value("C")
    click_button(app, "Apply changes")
    assert parse_lesson(lessons[1]) == Lesson.from_link(link, title="C", question="Why?") and len(lessons) == 2
    for label, expected_titles in (("Remove", ["A"]), ("Undo", ["A", "C"])):
        click_button(app, label)
        assert [parse_lesson(content).text.title for content in lessons] == expected_titles


def test_train_page_plots_regret_of_ended_training(monkeypatch):
    monkeypatch.setattr(form, "render_bundle", render_bundle := Mock())
    trained = train_with_progress(find_method("q-learning"), ENV1, RunConfig(3), lambda *_: True)
    trainings = [
        Mock(label=label, scenario=ENV1, job=Mock(result=result))
        for label, result in (("Ended", trained), ("Live", None))
    ]
    form._render_regret(trainings, (("Ended", "#000000"), ("Live", "#ffffff")))
    table = render_bundle.call_args.args[0].table
    assert set(table["method"]) == {"Ended"} and table["episodes"].tolist() == [1, 2, 3]
    assert table["regret"].iloc[-1] == pytest.approx(pricing.run(ENV1, "q-learning", 3).learning_regret)
