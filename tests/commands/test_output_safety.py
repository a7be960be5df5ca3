"""No command overwrites a user's file, and two studies never write to the same file concurrently."""

import errno
import os
import stat
import subprocess
import sys

import pytest

import pricing
from pricing.sales_data.example import generate_example_log
from pricing.study.resume import MixedCodeWarning
from pricing.study.table import parse_runs
from pricing.tabular_io.saving import acquire_write_lock, append_durably, write_atomically

STUDY_COMMAND = (
    "study",
    "--scenarios",
    "env1",
    "--methods",
    "fitted-dp",
    "--episodes",
    10,
    "--workers",
    1,
    "--seeds",
    1,
    "--out",
)
OUTPUT_COMMANDS = {
    "table": ("run", "env1", "--method", "optimal", "--table"),
    "agent": ("run", "env1", "--method", "ppo", "--pretrained", "--save-agent"),
    "study": STUDY_COMMAND,
    "fitted scenario": ("fit", "log.csv", "--save"),
    "fitted table": ("fit", "log.csv", "--table"),
    "price list": ("fit", "log.csv", "--price-list"),
    "brief": ("fit", "log.csv", "--brief"),
}
USER_FILES = {
    "sales log": b"period,stock,price,units\n1,10,2,3\n",
    "scenario": pricing.to_toml(pricing.load_scenario("env4")).encode(),
}


@pytest.fixture(autouse=True)
def output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_example_log(6).to_csv("log.csv", index=False)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("writer", OUTPUT_COMMANDS)
def test_user_file_is_overwritten_only_with_force(cli, output_directory, writer):
    path = output_directory / "out"
    for content in USER_FILES.values():
        path.write_bytes(content)
        status, _, errors = cli(*OUTPUT_COMMANDS[writer], path)
        assert (status, path.read_bytes()) == (2, content) and "--force" in errors
    path.chmod(0o640)
    assert cli(*OUTPUT_COMMANDS[writer], path, "--force")[0] == 0 and path.read_bytes() != content
    assert cli(*OUTPUT_COMMANDS[writer], path)[0] == 0 and stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o444)
    assert "write-protected" in cli(*OUTPUT_COMMANDS[writer], path)[2]


@pytest.mark.parametrize("name", ["book.xlsx", "book"])
def test_study_rejects_workbook_as_output(cli, output_directory, name):
    cli(*STUDY_COMMAND, "runs.csv")
    parse_runs((output_directory / "runs.csv").read_bytes()).to_excel("book.xlsx", index=False)
    content = (output_directory / "book.xlsx").rename(name).read_bytes()
    assert cli(*STUDY_COMMAND, name)[0] == 2 and (output_directory / name).read_bytes() == content
    assert cli(*STUDY_COMMAND, "new.xlsx")[0] == 2 and not (output_directory / "new.xlsx").exists()


@pytest.mark.slow
def test_concurrent_study_on_same_file_is_rejected(output_directory):
    (output_directory / "link.csv").symlink_to("runs.csv")
    with acquire_write_lock(output_directory / "runs.csv"):
        process = subprocess.run(
            [sys.executable, "-m", "pricing", *map(str, STUDY_COMMAND), "link.csv"], capture_output=True, text=True
        )
    assert process.returncode == 2 and "Another study is writing" in process.stderr


@pytest.mark.slow
def test_resumed_study_warns_about_mixed_code_versions(cli, output_directory):
    assert "mixes" not in cli(*STUDY_COMMAND, "runs.csv")[2] + cli(*STUDY_COMMAND, "runs.csv", "--seeds", 2)[2]
    path = output_directory / "runs.csv"
    path.write_text(path.read_text().replace("code=", "code=0"))
    status, _, errors = cli(*STUDY_COMMAND, path, "--seeds", 3)
    assert status == 0 and "mixes runs from different code: 2 of them" in errors
    with pytest.warns(MixedCodeWarning):
        pricing.run_study(pricing.Grid([pricing.load_scenario("env1")], ["optimal"]), path, 1)


@pytest.mark.slow
def test_redirected_output_is_utf8_regardless_of_code_page(output_directory):
    (output_directory / "mu.toml").write_text(
        pricing.to_toml(pricing.with_value(pricing.load_scenario("env4"), ("target", 0, "penalty"), 3))
    )
    command = [sys.executable, "-m", "pricing", "run", "mu.toml", "--method", "optimal"]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.returncode == 0 and "μ = 3" in process.stdout.decode()


def test_trailing_note_in_study_is_not_treated_as_truncated_row(cli, output_directory):
    cli(*STUDY_COMMAND, "runs.csv")
    annotated_content = (output_directory / "runs.csv").read_bytes() + b"my note: seed 1 looks odd, I think"
    (output_directory / "runs.csv").write_bytes(annotated_content)
    for force_flags in ([], ["--force"]):
        status, _, errors = cli(*STUDY_COMMAND, "runs.csv", "--seeds", 2, *force_flags)
        assert (status, (output_directory / "runs.csv").read_bytes()) == (2, annotated_content) and "row 3" in errors


@pytest.mark.parametrize("writer", ["table", "study"])
def test_symlink_loop_and_long_file_names_are_written_or_rejected(cli, output_directory, writer):
    (output_directory / "loop").symlink_to("loop")
    assert [cli(*OUTPUT_COMMANDS[writer], name)[0] for name in ("loop", "a" * 252, "a" * 300)] == [2, 0, 2]


@pytest.mark.parametrize("preset", ["rival", "airline"])
def test_policy_table_with_extra_state_columns_can_be_regenerated(cli, output_directory, preset):
    assert [cli("run", preset, "--method", "myopic", "--table", "policy.csv")[0] for _ in range(2)] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("writer", [name for name in OUTPUT_COMMANDS if name != "study"])
def test_edited_output_is_not_overwritten(cli, output_directory, writer):
    assert cli(*OUTPUT_COMMANDS[writer], "out")[0] == 0
    (output_directory / "out").write_bytes(edited := (output_directory / "out").read_bytes() + b"# checked\n")
    assert cli(*OUTPUT_COMMANDS[writer], "out")[0] == 2 and (output_directory / "out").read_bytes() == edited


def test_output_of_different_job_is_not_overwritten(cli, output_directory):
    assert cli(*OUTPUT_COMMANDS["price list"], "out")[0] == 0
    original = (output_directory / "out").read_bytes()
    assert cli(*OUTPUT_COMMANDS["price list"], "out", "--json")[0] == 0
    assert cli(*OUTPUT_COMMANDS["price list"], "out", "--periods-left", 3)[0] == 2
    generate_example_log(7).to_csv("log.csv", index=False)
    assert cli(*OUTPUT_COMMANDS["price list"], "out")[0] == 2 and (output_directory / "out").read_bytes() == original


def test_file_created_during_job_is_preserved_and_output_is_renamed(cli, output_directory):
    source = (
        "import pricing\n@pricing.planner\ndef f(_):\n    open('out.csv', 'w').write('mine')\n    return lambda *_: 1.3"
    )
    (output_directory / "mine.py").write_text(source)
    status, _, errors = cli("run", "env1", "--method", "mine.py:f", "--table", "out.csv")
    assert status == 2 and "out-2.csv" in errors and (output_directory / "out.csv").read_text() == "mine"
    assert "1.3" in (output_directory / "out-2.csv").read_text()


def test_existing_files_in_output_directory_are_not_overwritten(cli, output_directory):
    cli(*STUDY_COMMAND, "runs.csv")
    for name in ("curves.svg", "env1.ppo.npz"):
        (output_directory / name).write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    assert "curves.svg' exists" in cli("plot", "runs.csv", "--format", "svg", "--out", output_directory)[2]
    assert (
        "env1.ppo.npz' exists" in cli("pretrain", "--methods", "ppo", "--presets", "env1", "--out", output_directory)[2]
    )


def test_write_atomically_syncs_before_and_after_replace(output_directory, monkeypatch):
    (path := output_directory / "out").write_text("old")
    contents_at_sync = []
    monkeypatch.setattr(os, "fsync", lambda _: contents_at_sync.append(path.read_text()))
    write_atomically(path, b"new")
    assert contents_at_sync == ["old", "new"]


def test_resume_preserves_lines_above_header(cli, output_directory):
    cli(*STUDY_COMMAND, "runs.csv")
    preamble = 'Thesis, chapter 3: μ = 1\n\n"A note in\ntwo lines"\n'.encode()
    (path := output_directory / "runs.csv").write_bytes(preamble + path.read_bytes())
    assert cli(*STUDY_COMMAND, path, "--seeds", 2)[0] == 0
    assert path.read_bytes().startswith(preamble + b"scenario,") and len(parse_runs(path.read_bytes())) == 2


@pytest.mark.slow
def test_study_resumes_after_truncation_anywhere_in_first_row(output_directory):
    grid = pricing.Grid([pricing.with_value(pricing.load_scenario("env1"), ("name",), 'Été, "μ"')], ["myopic"])
    expected = pricing.run_study(grid, path := output_directory / "runs.csv", 1)[["scenario", "reward"]]
    header, row = path.read_bytes().splitlines(keepends=True)
    for length in [*range(20), *range(32, len(row), 61), len(row) - 2]:
        path.write_bytes(header + row[:length])
        assert pricing.run_study(grid, path, 1)[["scenario", "reward"]].equals(expected), length


def test_failed_append_leaves_no_partial_row(output_directory, monkeypatch):
    def fail_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := output_directory / "runs.csv").write_text("header\n")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(pricing.InputError, match="No space left"):
        append_durably(path, b"row\n")
    assert path.read_text() == "header\n"
