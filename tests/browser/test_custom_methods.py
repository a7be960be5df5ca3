"""Custom method files, figure export and custom lessons, in Chromium."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.helpers.browser_driver import (
    CHROMIUM_PATH,
    click_and_wait,
    download_file,
    download_from_menu,
    drag_slider,
    find_button,
    find_charts,
    find_layout_defects,
    get_main_text,
    launch_chromium,
    open_expander,
    open_in_new_context,
    run_app_server,
    select_dropdown_option,
    upload_file,
    wait_until_idle,
)
from tests.helpers.paths import ROOT
from tests.helpers.svg import extract_svg_text

pytestmark = [pytest.mark.xdist_group("own"), pytest.mark.skipif(not CHROMIUM_PATH, reason="Chromium is not installed")]
README_EXAMPLE = re.search(r"```python\n(# mine.py.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
LEARNER_SOURCE = """

@pricing.learner
def __steady__(env, episodes, seed):
    return lambda observation: [8] * len(env.prices)
"""


@pytest.fixture(scope="module")
def methods_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("own")
    (directory / "mine.py").write_text(README_EXAMPLE + LEARNER_SOURCE)
    command = sys.executable, "-m", "pricing", "app", "--methods", "mine.py"
    with run_app_server(directory / "cache", command, directory) as (base_url, _), launch_chromium() as browser:
        yield browser, base_url, directory / "mine.py"


def find_card(page, index):
    return page.locator(f".st-key-card-{index}")


def test_readme_method_file_renders_heatmaps_and_reloads_on_edit(methods_server):
    browser, base_url, method_file = methods_server
    page = open_in_new_context(browser, base_url)
    assert len(README_EXAMPLE.splitlines()) <= 10
    expect(find_card(page, 3)).to_contain_text(re.compile(r"__steady__\s+reward 14.27"), timeout=60_000)
    wait_until_idle(page)
    charts = find_charts(page)
    assert "by_stock" in charts.nth(2).inner_text() and {"1.10", "1.40"} <= set(charts.nth(2).inner_text().split())
    assert "reward 12.90" in " ".join(find_card(page, 2).inner_text().split()) and not find_layout_defects(page)

    find_button(page, "Download").click()
    svg_text = extract_svg_text(download_file(page, find_button(page, "SVG")).read_bytes())
    assert all(label in svg_text for label in ("Optimal", "by_stock", "__steady__", "Env 2: twin typologies", "Price"))
    assert download_file(page, find_button(page, "PDF")).read_bytes().startswith(b"%PDF")
    page.keyboard.press("Escape")

    method_file.write_text(README_EXAMPLE.replace("else 1.4", "else 1.4 / (revenue - revenue)") + LEARNER_SOURCE)
    drag_slider(page, "Penalty μ", 0)
    expect(find_card(page, 2)).to_contain_text(re.compile(r"mine.py, line \d: ZeroDivisionError"), timeout=30_000)
    expect(charts).to_have_count(4, timeout=30_000)
    for path, expected_message in (("play", "by_stock: mine.py, line"), ("what_if", "by_stock lacks points. mine.py")):
        assert expected_message in get_main_text(
            open_in_new_context(browser, f"{base_url}/{path}?preset=env1&methods=mine.py:by_stock")
        )
    method_file.write_text(README_EXAMPLE.replace("1.1", "1.3").replace("1.4", "1.3") + LEARNER_SOURCE)
    click_and_wait(page, "Reset")
    expect(find_card(page, 2)).to_contain_text("14.27", timeout=30_000)
    click_and_wait(page, "Play", "link")
    select_dropdown_option(page, "Step follows", "by_stock")
    wait_until_idle(page)
    click_and_wait(page, "Step")
    assert "by_stock, playing for you" in get_main_text(page) and "1.3" in get_main_text(page)

    other_client = open_in_new_context(browser, f"{base_url}/?methods=optimal,{method_file}:by_stock,other.py:x")
    assert "not among yours" in get_main_text(other_client) and find_card(other_client, 1).count() == 0


def test_q_learning_heatmap_coverage_grows_with_episodes(methods_server):
    page = open_in_new_context(
        methods_server[0], f"{methods_server[1]}/train?preset=env1&algorithms=q-learning&train_episodes=40"
    )
    charts, cell_counts = find_charts(page), []
    for episodes in ("40", "2,000"):
        find_button(page.locator(".st-key-train"), "Train").click()
        expect(charts.nth(2)).to_contain_text(f", {episodes} episodes", timeout=60_000)
        wait_until_idle(page)
        cell_counts.append(len(re.findall(r"\d\.\d", charts.nth(2).inner_text())))
        assert "Optimal" in charts.nth(3).inner_text() and "Fluid bound, 13.51" in charts.first.inner_text()
        assert not find_layout_defects(page)
        page.goto(f"{methods_server[1]}/train?preset=env1&algorithms=q-learning")
    page.goto(f"{methods_server[1]}/train?preset=env1&algorithms=q-learning&train_episodes=100000")
    find_button(page.locator(".st-key-train"), "Train").click()
    expect(page.get_by_text("of 100,000 episodes")).to_be_visible()
    assert not page.locator(".st-key-downloads").count()
    open_expander(page, "Save, open and share")
    assert "horizon = 10" in download_file(page, find_button(page, "Save scenario")).read_text()
    click_and_wait(page, "Stop")
    page.locator(".st-key-downloads").wait_for()
    wait_until_idle(page)
    assert "Q-learning #3" in download_from_menu(page, "learning").read_text()
    assert 20 < cell_counts[0] < cell_counts[1] - 10


def test_custom_lesson_opens_from_file_and_link_in_other_clients(methods_server):
    browser, base_url, _ = methods_server
    page = open_in_new_context(browser, f"{base_url}/?preset=env4&methods=optimal,myopic&tab=regret")
    penalty = drag_slider(page, "Penalty μ", 0.5)
    wait_until_idle(page)
    reward = find_card(page, 0).locator(".reward").inner_text()
    click_and_wait(page, "Lessons", "link")
    open_expander(page, "Your own lesson")
    for label, input_value in {
        "Title": "Mine",
        "Question": "Is $5 -> *better* than $6?",
        "Answer": "<b>No</b>",
    }.items():
        page.get_by_role("textbox", name=label).fill(input_value)
    click_and_wait(page, "Explore", "link")
    click_and_wait(page, "Lessons", "link")
    open_expander(page, "Your own lesson")
    click_and_wait(page, "Make the lesson")
    content = download_file(page, find_button(page.locator(".st-key-save_own_0"), "Save")).read_bytes()

    file_client = open_in_new_context(browser, f"{base_url}/lessons", width=390, height=664)
    open_expander(file_client, "Your own lesson")
    upload_file(file_client, "mine.toml", content)
    wait_until_idle(file_client)
    assert not find_layout_defects(file_client)
    click_and_wait(file_client, "Start")
    link_client = open_in_new_context(browser, file_client.url)
    click_and_wait(link_client, "What to notice")
    assert (
        "Is $5 -> *better* than $6?" in get_main_text(link_client) and link_client.get_by_text("<b>No</b>").count() == 1
    )
    assert (
        find_card(link_client, 0).locator(".reward").inner_text() == reward
        and "Regret so far" in get_main_text(link_client)
        and float(penalty) > 5
    )
