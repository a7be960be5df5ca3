import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from pricing.cli import main
from pricing.methods.registry import METHODS
from pricing.sales_data.example import generate_example_log


def test_json_output_has_documented_keys(cli):
    status, output, errors = cli("run", "env2", "--method", "optimal", "--json")
    summary = json.loads(output)
    assert (status, errors, summary["exact"], summary["episodes_used"]) == (0, "", True, 0)
    assert summary["expected_reward"] == pytest.approx(summary["upper_bound"]) == pytest.approx(15.3948247461)
    assert summary["expected_revenue"] - summary["expected_penalty"] == pytest.approx(summary["expected_reward"])
    assert len(summary["probability_met"]) == 1 and summary["seconds"] > 0


def test_no_cache_writes_nothing(cli, cache_directory):
    assert "Expected reward" in cli("run", "env1", "--no-cache")[1] and not cache_directory.exists()


@pytest.mark.slow
def test_saved_agent_evaluates_identically_after_loading(cli, tmp_path):
    agent_path, table_path = tmp_path / "my agent", tmp_path / "table.csv"
    trained = cli("run", "env4", "--method", "a2c", "--episodes", 100, "--save-agent", agent_path, "--json")[1]
    loaded = cli("run", "env4", "--agent", agent_path, "--json", "--table", table_path)[1]
    # A loaded agent plays no episode, so it has no learning regret.
    assert json.loads(trained)["learning_regret"] > 0
    assert json.loads(trained) | {"learning_regret": None} == json.loads(loaded)
    assert list(pd.read_csv(table_path)) == ["period", "stock_1", "revenue_so_far", "price_1"]
    assert "typology" in cli("run", "env2", "--agent", agent_path)[2]


def test_every_method_is_listed(cli):
    assert [line.split()[0] for line in cli("methods")[1].splitlines()] == list(METHODS)


@pytest.mark.slow
def test_pretrain_reproduces_bundled_agent(cli, tmp_path):
    assert cli("pretrain", "--methods", "hybrid", "--presets", "env1", "--out", tmp_path)[0] == 0
    rebuilt = json.loads(cli("run", "env1", "--agent", tmp_path / "env1.hybrid.npz", "--json")[1])
    bundled = json.loads(cli("run", "env1", "--method", "hybrid", "--pretrained", "--json")[1])
    assert rebuilt["expected_reward"] == pytest.approx(bundled["expected_reward"], abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run env9", "neither a file nor a preset"),
        ("run . ", "Cannot read"),
        ("run env1 --method fited-dp", "Did you mean 'fitted-dp'"),
        ("run env1 --episodes 0", "episodes: should be"),
        ("run env1 --episodes many", "--episodes"),
        ("run env1 --seed -1", "seed: should be"),
        ("run env1 --method optimal --option a=1", "takes no options"),
        ("run env1 --save-agent x", "trains no agent"),
        ("run env1 --table no/such/folder.csv", "Cannot write"),
        ("run env1 --bogus", "--bogus"),
        ("study --seeds 0", "at least one"),
        ("fit missing.csv", "Cannot read"),
        ("", "COMMAND"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(cli, arguments, message):
    status, output, errors = cli(*arguments.split())
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors


def test_help_does_not_import_numpy():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pricing", "--help"], capture_output=True, text=True
    )
    assert process.returncode == 0 and "study" in process.stdout and "numpy" not in process.stderr


@pytest.mark.slow
def test_fit_applies_price_rules_to_current_price(tmp_path, capsys):
    generate_example_log().to_csv(log_path := tmp_path / "sales.csv", index=False)

    def get_current_prices(*flags):
        assert main(["fit", str(log_path), "--inventory", "200", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)["plan"]["today"]["prices"]

    low_stock_flags = ["--today", "5:5:6000"]
    assert get_current_prices(*low_stock_flags) == [80] and get_current_prices(
        *low_stock_flags, "--max-rise", "0", "--last-price", "61"
    ) == [61]
    assert get_current_prices("--so-far", "80:1", "68:1", "--max-changes", "1") == [68]
    assert get_current_prices(
        "--opening", "71.5", "--form", "logit", "--discount", "0.9", "--target", "6:7000:0:500"
    ) == [71.5]
    for flags, message in (
        ([*low_stock_flags, "--max-rise", "0"], "--last-price: is needed"),
        (["--last-price", "60"], "--today"),
    ):
        assert main(["fit", str(log_path), *flags]) == 2 and message in capsys.readouterr().err


def test_excessive_seed_count_is_rejected_with_one_line_error(cli):
    assert cli("study", "--seeds", 10**20)[::2] == (2, "pricing: A study holds at most 200,000 runs.\n")


def test_help_prints_single_percent_signs(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    assert "10%)" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It needs ulimit -v")
def test_brief_under_memory_limit_fails_cleanly_and_keeps_price_list(tmp_path):
    generate_example_log(6).to_csv(tmp_path / "log.csv", index=False)
    command = [sys.executable, "-m", "pricing", "fit", "log.csv", "--price-list", "list.csv", "--brief", "brief.html"]
    limited_command = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", *command]
    child = subprocess.run(limited_command, cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == 2 and "ulimit -v" in child.stderr and child.stderr.count("\n") == 1
    assert (tmp_path / "list.csv").exists()


@pytest.mark.parametrize("row_number", [5, 50])
@pytest.mark.parametrize(("value", "number_format"), [(4006381333931, "[h]:mm:ss"), (-1e20, "yyyy-mm-dd")])
def test_overflowing_excel_cell_gives_one_line_error(tmp_path, capfd, row_number, value, number_format):
    generate_example_log(6).assign(note="").to_excel(path := tmp_path / "log.xlsx", index=False)
    sheet = (workbook := openpyxl.load_workbook(path)).active
    sheet.insert_rows(1, 2)
    sheet.cell(row_number, sheet.max_column, value).number_format = number_format
    workbook.save(path)
    assert main(["fit", str(path)]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert f"Row {row_number} of sheet 'Sheet1'" in line
