"""Files and links saved by one release load in every later one. The files under `formats` never change."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

import pricing
from pricing.game.classroom.grading import build_ranking, snapshot_players
from pricing.game.classroom.rooms import Rooms
from pricing.methods.registry import METHODS
from pricing.study.table import parse_runs
from pricing.ui.lessons.catalogue import LESSONS
from pricing.ui.lessons.files import decode_lesson_text, parse_lesson
from pricing.ui.shared.controls import get_method_key
from pricing.ui.shared.links import Experiment, decode_link, from_query
from tests.helpers.paths import FORMAT_V1_DIRECTORY

SECOND_SAMPLE_DIRECTORY = FORMAT_V1_DIRECTORY.parent / "2"
SCENARIO = pricing.load_scenario(FORMAT_V1_DIRECTORY / "scenario.toml")
OPTIMAL_VALUE = 13.853213095


def test_stored_scenario_and_link_load():
    assert pricing.solve(SCENARIO).value == pytest.approx(OPTIMAL_VALUE)
    query = dict(parse_qsl((FORMAT_V1_DIRECTORY / "link.txt").read_text().strip()))
    assert from_query(query) == Experiment(SCENARIO, ("myopic", "ppo"), 400, 7)


def test_stored_link_with_baseline_lesson_and_view_decodes():
    link = decode_link(dict(parse_qsl((SECOND_SAMPLE_DIRECTORY / "link.txt").read_text().strip())), {})
    edited = pricing.with_value(SCENARIO, ("target", 0, "penalty"), 9)
    assert link.experiment == Experiment(edited, ("fitted-dp", "ppo"), 400, 7, edited_from=SCENARIO, frozen=True)
    assert link.baseline == Experiment(pricing.load_scenario("env4"), ("optimal",), 40, 1)
    assert link.lesson in LESSONS and link.view == {"tab": "why-this-price", "why_period": "7", "typology": "2"}


def test_stored_agent_reproduces_its_reward():
    stored = pricing.load_agent(FORMAT_V1_DIRECTORY / "agent.npz")
    assert stored.scenario == SCENARIO and stored.description.options == {"width": 8}
    assert pricing.evaluate(SCENARIO, stored).expected_reward == pytest.approx(12.878661, abs=1e-3)


def test_stored_study_loads_and_matches_scenario_fingerprint():
    runs = parse_runs((FORMAT_V1_DIRECTORY / "study.csv").read_bytes())
    assert runs["method"].tolist() == ["fitted-dp", "optimal"] and runs["reward"][1] == pytest.approx(OPTIMAL_VALUE)
    assert set(runs["fingerprint"]) == {SCENARIO.fingerprint}


def test_stored_scenario_and_agent_with_all_optional_keys_load():
    scenario, stored = (
        pricing.load_scenario(SECOND_SAMPLE_DIRECTORY / "scenario.toml"),
        pricing.load_agent(SECOND_SAMPLE_DIRECTORY / "agent.npz"),
    )
    assert stored.scenario == scenario and scenario.fingerprint == "s981b4edcf8d8559c"
    assert pricing.solve(scenario).value == pytest.approx(9.300005272)
    assert pricing.evaluate(scenario, stored).expected_reward == pytest.approx(9.262697, abs=1e-3)


@pytest.mark.slow
def test_stored_scenario_and_agent_with_all_demand_effects_load():
    sample_directory = FORMAT_V1_DIRECTORY.parent / "3"
    scenario, stored = (
        pricing.load_scenario(sample_directory / "scenario.toml"),
        pricing.load_agent(sample_directory / "agent.npz"),
    )
    assert stored.scenario == scenario and scenario.fingerprint == "s68a7d5e82b9d31e7"
    assert pricing.evaluate(scenario, pricing.solve(scenario)).expected_reward == pytest.approx(5.186, abs=0.02)
    assert pricing.evaluate(scenario, stored).expected_reward == pytest.approx(5.097, abs=0.02)


def test_stored_lesson_and_link_load():
    lesson = parse_lesson((FORMAT_V1_DIRECTORY.parent / "3" / "lesson.toml").read_bytes())
    link = decode_link(dict(parse_qsl((FORMAT_V1_DIRECTORY.parent / "3" / "lesson-link.txt").read_text().strip())), {})
    assert (
        replace(link, lesson="") == replace(lesson.link, lesson="") and decode_lesson_text(link.lesson) == lesson.text
    )
    assert (lesson.text.question, lesson.text.page, link.view) == ("Is μ = 9 enough?", "What if", {"sweep": "scale"})
    assert link.experiment.opened == SCENARIO and link.experiment.methods == ("fitted-dp", "mine.py:flat")
    assert link.baseline == Experiment(pricing.load_scenario("env4"), ("optimal",), 40, 1)


def test_stored_study_with_custom_method_and_training_scenario_loads():
    runs = parse_runs((FORMAT_V1_DIRECTORY.parent / "3" / "study.csv").read_bytes()).set_index("method")
    assert runs["trained_definition"].tolist() == ["env1"] * 2 and runs["method_code"]["python:Flat"]
    assert runs["reward"]["python:Flat"] == pytest.approx(10.9234252452)


def test_version_3_study_loads_with_its_data_files():
    (run,) = parse_runs((FORMAT_V1_DIRECTORY.parent / "4" / "study.csv").read_bytes()).itertuples()
    assert run.reward == pytest.approx(11.82, abs=0.005) and list(json.loads(run.method_data)) == ["price.txt"]


def test_version_4_study_loads_with_its_learning_regret():
    runs = parse_runs((FORMAT_V1_DIRECTORY.parent / "5" / "study.csv").read_bytes()).set_index("method")
    assert runs["learning_regret"]["fitted-dp"] == pytest.approx(128.384269)
    assert runs["learning_regret"].isna().tolist() == [False, True] and set(runs["learning_regret_note"]) == {""}


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["1", "3", "4"])
def test_older_study_resumes_with_existing_rows_unchanged(tmp_path, sample):
    original = parse_runs(
        (path := Path(shutil.copy(FORMAT_V1_DIRECTORY.parent / sample / "study.csv", tmp_path))).read_bytes()
    )
    with pytest.warns(UserWarning, match="mixes runs"):
        resumed = pricing.run_study(pricing.Grid([SCENARIO], ["myopic"]), path, 1)
    assert (
        resumed.query("method != 'myopic'")
        .reset_index(drop=True)
        .equals(original.sort_values("method", ignore_index=True))
    )


def test_stored_room_paused_mid_turn_loads_and_resumes(tmp_path):
    shutil.copy(FORMAT_V1_DIRECTORY.parent / "3" / "rooms.sqlite", tmp_path)
    with closing(Rooms(tmp_path)) as rooms, rooms.lock_room("DKJRP") as room:
        assert rooms.is_host("sample") and room.scenario == SCENARIO and room.settings.knows == "history"
        assert (room.phase, room.turn, room.door_open) == ("paused", 12, False)
        players, grader = snapshot_players(room), rooms.get_grader(room)
        grader.grade_seasons(players, wait=True)
        ranking = build_ranking(players, grader).set_index("name").loc[["PPO", "Équipe 2", "Team 1"]]
        assert ranking["reward"].tolist() == [11.9, -5.4, -5.8] and ranking["missed_turns"].tolist() == [0, 1, 0]
        assert ranking["cost_of_decisions"].tolist() == pytest.approx([0.170897, 14.906732, 17.968518], abs=1e-5)
        room.set_phase("playing")
        room.submit_move(room.find_player("LlgzwBefRX9-kt4GBqGU6_5k"), 12, [0] * SCENARIO.dynamics.typology_count)
        assert room.turn == 13


def test_method_link_keys_are_stable():
    """The keys are derived from the method titles, so a changed title must map to the same key."""
    assert {get_method_key(method.title) for method in METHODS.values()} >= {
        "optimal", "fitted-dp", "blind-dp", "fitted-dp-paper", "fixed-price", "myopic", "decomposed-dp", "thompson",
        "fluid-plan", "resolving", "qlearning", "dqn", "a2c", "ppo", "dqn-paper", "a2c-paper", "ppo-paper",
        "ppo-generalist", "hybrid",
    }  # fmt: skip
