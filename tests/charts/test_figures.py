"""Tests of notebook tables and charts, and of figure export."""

import io
import re
import shutil

import altair as alt
import jedi
import nbformat
import pytest
import vl_convert
from nbclient import NotebookClient
from PIL import Image

import pricing
from tests.helpers.paths import FORMAT_V1_DIRECTORY, ROOT
from tests.helpers.svg import extract_svg_text

ENV2 = pricing.load_scenario("env2")
NOTEBOOKS = sorted((ROOT / "docs" / "notebooks").glob("*.ipynb"))


def render_chart_text(chart):
    assert isinstance(chart, alt.ConcatChart)
    return extract_svg_text(vl_convert.vegalite_to_svg(chart.to_dict(), allowed_base_urls=[]))


@pytest.fixture(scope="module")
def report():
    scenario = pricing.with_value(ENV2, ("name",), "Fares <b>$5 & $6</b>")
    failing_planner = pricing.planner(lambda scenario: 1 / 0, name="broken")
    return pricing.compare(
        scenario, {"Best": "optimal", "Fitted DP": "fitted-dp", "my_rule": lambda *_: 1.3, "Oops": failing_planner}
    )


def test_report_table_has_expected_rewards_and_failure_row(report):
    table = report.table.set_index("title")
    assert table["expected_reward"][:3].round(2).tolist() == [15.39, 15.39, 14.27]
    assert "ZeroDivisionError" in table["error"]["Oops"] and list(report.failures) == ["Oops"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["heatmaps", "violins", "revenue", "prices", "stock", "regret", "budget", "season"])
def test_every_chart_labels_scenario_and_methods(report, name):
    chart = getattr(report, name)()
    chart_text = render_chart_text(chart["prices"] if name == "season" else chart)
    assert "Fares <b>$5 & $6</b>" in chart_text and "Fitted DP" in chart_text and "my_rule" in chart_text
    assert "Click" not in chart_text and "\\" not in chart_text


@pytest.mark.slow
def test_charts_show_same_values_as_app_pages(report):
    assert (
        "Price" in (heatmap_text := render_chart_text(report.heatmaps()))
        and heatmap_text.count("1.3") > 55
        and heatmap_text.count("Period t") == 3
    )
    assert "81.3%" in render_chart_text(report.violins()) and "Fluid bound, 19.32" in render_chart_text(report.budget())
    assert "True demand" in render_chart_text(report.demand()) and "Period 4, stocks 3" in render_chart_text(
        report.why(4, 3)["trade_off"]
    )


def test_reprs_are_short_and_escape_html(report):
    result = report.results["my_rule"]
    for value in (report, report.scenario, result, result.evaluation, result.policy, pricing.solve(ENV2)):
        assert (
            len(repr(value).splitlines()) <= 12
            and "<table" in value._repr_html_()
            and "<b>$5" not in value._repr_html_()
        )
    assert "15.3948" in pricing.solve(ENV2)._repr_html_() and "14.26" in repr(result)
    assert len(repr(pricing.pretrained(ENV2, "ppo"))) < 100


@pytest.mark.slow
def test_public_names_and_attributes_autocomplete():
    def get_completions(code):
        return {
            completion.name
            for completion in jedi.Script(f"import pricing\n{code}", project=jedi.Project(ROOT)).complete()
        }

    assert get_completions("pricing.") >= set(pricing.__all__) and all(
        getattr(pricing, name) for name in pricing.__all__
    )
    assert {"heatmaps", "table"} <= get_completions("pricing.compare(None).")
    assert "horizon" in get_completions("pricing.load_scenario('env1').")


@pytest.mark.slow
def test_plot_exports_study_with_custom_method_in_every_format(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_V1_DIRECTORY / "study.csv", "study.csv")
    flat_planner = pricing.planner(lambda scenario: lambda *_: 1.3, name="flat")
    with pytest.warns(UserWarning, match="different code"):
        pricing.run_study(pricing.Grid([ENV2], [flat_planner, "fitted-dp"], [40, 400], [0]), "study.csv", 1)
    for file_format in ("svg", "pdf", "png", "png"):
        assert cli("plot", "study.csv", "--format", file_format)[0] == 0
    curves, violins = (
        extract_svg_text((tmp_path / "figures" / f"{name}.svg").read_bytes()) for name in ("curves", "violins")
    )
    assert (
        all(label in curves for label in ("flat", "Fitted DP", "Optimum", ENV2.name))
        and curves.count("Expected reward") == 2
    )
    assert re.search(r"flat.*\d+\.\d%", violins) and (tmp_path / "figures" / "curves.pdf").read_bytes().startswith(
        b"%PDF"
    )
    assert Image.open(io.BytesIO((tmp_path / "figures" / "curves.png").read_bytes())).width > 2000
    (tmp_path / "figures" / "violins.pdf").write_text("my notes")
    assert "is not the unedited output" in cli("plot", "study.csv")[2]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_with_short_output_and_no_stderr(path, tmp_path):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert all(output.get("name") != "stderr" for output in outputs)
    assert max(output.get("data", {}).get("text/plain", "").count("\n") for output in outputs) < 25
    assert sum("text/html" in output.get("data", {}) for output in outputs) >= 4
