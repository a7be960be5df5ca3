"""Tests of `pricing grade`: ranking, sandbox and gradebook file."""

import socket

import pandas as pd
import pytest

import pricing
from pricing.study.sandbox import is_sandbox_available
from tests.helpers.naive import NaiveSolver

ENV1, ENV4 = map(pricing.load_scenario, ("env1", "env4"))
SANDBOX_FLAGS = () if is_sandbox_available() else ("--no-sandbox",)
FLAT_PLANNER_TEMPLATE = "import pricing\nmine = pricing.planner(lambda _: lambda *_: {})"


def compute_fixed_price_reward(scenario, price):
    return NaiveSolver(scenario).compute_value(lambda *_: [price])


@pytest.mark.slow
def test_gradebook_ranks_submissions_and_lists_every_failure(tmp_path, cli):
    header_template = "import os, pricing\n@pricing.{}\ndef mine({}):\n    "
    planner_header = header_template.format("planner", "scenario")
    files = {
        "ada.py": planner_header + "print('hello'); return lambda *_: 1.3",
        "=bo/work/solution.py": planner_header + "return lambda *_: float(open('price.txt').read())",
        "=bo/work/price.txt": "1.0",
        "cy.py": planner_header + "while True: pass",
        "di.py": planner_header + "os._exit(1)",
        "ed.py": header_template.format("learner", "env, episodes, seed")
        + "[(env.reset(), env.step([0])) for _ in range(30)]; return lambda _: [8]",
        "flo.docx": "",
    }
    for name, content in files.items():
        (path := tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    flags = "--scenarios", "env1", "env4", "--episodes", 20, "--time-limit", 3, "--out", tmp_path / "marks.csv"
    assert cli("grade", tmp_path / "class", *flags, *SANDBOX_FLAGS)[0] == 0
    table = pd.read_csv(tmp_path / "marks.csv").set_index("student")
    assert table["rank"].dropna().to_dict() == {"ada": 1, "'=bo": 2}
    assert table["score"]["ada"] == pytest.approx(
        50
        * (
            compute_fixed_price_reward(ENV1, 1.3) / 12.1399881368
            + compute_fixed_price_reward(ENV4, 1.3) / 11.2731514086
        )
    )
    for student, expected_error in {
        "cy": "time limit of 3 s",
        "di": "died",
        "ed": "used 30 episodes",
        "flo.docx": "no Python file",
    }.items():
        assert expected_error in table["error"][student]


@pytest.mark.slow
def test_changed_submissions_do_not_overwrite_existing_gradebook(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "hand-in").mkdir()
    (directory / "ada.py").write_text(FLAT_PLANNER_TEMPLATE.format(1.3))
    assert [cli("grade", directory, *SANDBOX_FLAGS)[0] for _ in range(2)] == [0, 0]
    first_gradebook = (tmp_path / "gradebook.csv").read_bytes()
    (directory / "ada.py").write_text(FLAT_PLANNER_TEMPLATE.format(1.0))
    assert "--force" in cli("grade", directory, *SANDBOX_FLAGS)[2]
    assert (tmp_path / "gradebook.csv").read_bytes() == first_gradebook


@pytest.mark.slow
@pytest.mark.skipif(not is_sandbox_available(), reason="It needs Landlock")
def test_sandbox_confines_submission_to_its_working_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("LECTURER_TOKEN", "secret")
    (marks_path := tmp_path / "marks.txt").write_text("private")
    (directory := tmp_path / "hand-in").mkdir()
    (directory / "price.txt").write_text("1.3")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        denied_operations = {
            "write": f"open({str(marks_path)!r}, 'w')",
            "truncate": f"os.truncate({str(marks_path)!r}, 0)",
            "delete": f"os.remove({str(marks_path)!r})",
            "read": f"open({str(marks_path)!r}).read()",
            "read_classmate": f"open({str(directory / 'bo.py')!r}).read()",
            "connect": f"socket.create_connection({listener.getsockname()})",
            "environment": "os.environ['LECTURER_TOKEN']",
        }
        source = "import os, socket, pricing\n" + "".join(
            f"{name} = pricing.planner(lambda _: {code})\n" for name, code in denied_operations.items()
        )
        (directory / "ada.py").write_text(source)
        (directory / "bo.py").write_text(
            "import pricing\nfrom stable_baselines3 import PPO\n"
            "@pricing.learner\ndef mine(env, episodes, seed):\n"
            "    PPO('MlpPolicy', env, n_steps=20, batch_size=20).learn(20).save('model')\n"
            "    price = float(open('price.txt').read())\n"
            "    open('price.txt', 'w').close()\n"
            "    return lambda period, stock, revenue: price"
        )
        table = pricing.grade(directory, [ENV1]).set_index("method")
    assert table["score"]["mine"] == pytest.approx(100 * compute_fixed_price_reward(ENV1, 1.3) / 12.1399881368)
    assert table["error"][list(denied_operations)].str.contains("PermissionError|KeyError").all(), table["error"]
    assert marks_path.read_text() == "private" and not (directory / "model.zip").exists()
    assert (directory / "price.txt").read_text() == "1.3"


@pytest.mark.slow
def test_grading_without_sandbox_requires_no_sandbox_flag(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("pricing.study.gradebook.is_sandbox_available", lambda: False)
    (tmp_path / "ada.py").write_text(FLAT_PLANNER_TEMPLATE.format(1.3))
    command = "grade", tmp_path, "--out", tmp_path / "marks.csv"
    assert "--no-sandbox" in cli(*command)[2] and "1 ranked" in cli(*command, "--no-sandbox")[1]


@pytest.mark.slow
def test_gradebook_reports_learning_regret_of_learners_only(tmp_path):
    (tmp_path / "ada.py").write_text(
        FLAT_PLANNER_TEMPLATE.format(1.3)
        + "\n@pricing.learner\ndef probe(env, episodes, seed):\n"
        + "    [(env.reset(), env.step([0])) for _ in range(episodes)]; return lambda _: [8]"
    )
    regrets = pricing.grade(tmp_path, [ENV1], 5, sandbox=is_sandbox_available()).set_index("kind")["learning_regret"]
    assert regrets["learner"] > 0 and pd.isna(regrets["planner"])
