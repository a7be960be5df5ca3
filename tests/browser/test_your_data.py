"""The Your data page in Chromium."""

import pandas as pd

import pricing
from benchmarks import sales_logs
from pricing.sales_data.example import generate_example_log
from tests.helpers.browser_driver import (
    click_and_wait,
    download_file,
    fill_input,
    find_button,
    find_layout_defects,
    get_main_text,
    open_expander,
    select_dropdown_option,
    upload_file,
    wait_until_idle,
)
from tests.helpers.sales_logs import fit_test_log


def get_price_list_rows(page):
    rows = page.locator(".st-key-price-list tbody tr").all_inner_texts()
    return {cells[0]: cells[1:] for cells in (row.split("\t") for row in rows)}


def get_input_value(page, label):
    return page.locator(f'input[aria-label="{label}"]:visible').input_value()


def test_default_view_matches_library_price_list(open_page):
    log = sales_logs.generate_markdown_catalogue(1, 12)[0].replace({"P0003": "<b>*Tee*</b>"})
    page = open_page("your_data")
    upload_file(page, "sales.csv", log.to_csv(index=False).encode())
    wait_until_idle(page)
    for label, input_value in (("Periods left", 2), ("Ladder, % off", "0, 25, 45")):
        fill_input(page, label, input_value)
        wait_until_idle(page)
    expected = pricing.price_list(fit_test_log(log), pricing.Terms(periods_left=2, ladder=[0, 25, 45])).table.dropna(
        subset="new_price"
    )
    displayed_rows = get_price_list_rows(page)
    assert [displayed_rows[name][2] for name in expected["product"]] == [
        f"{price:.2f}" for price in expected["new_price"]
    ]
    assert (
        pd.read_csv(download_file(page, find_button(page, "Price list")))["gain"].dropna().tolist()
        == expected["gain"].tolist()
    )
    assert "&lt;b&gt;*Tee*" in download_file(page, find_button(page, "Brief")).read_text("utf-8")
    page.set_viewport_size({"width": 390, "height": 844})
    wait_until_idle(page)
    assert not find_layout_defects(page)


def test_column_override_updates_defaults_and_persists_after_reload(open_page):
    log = generate_example_log().rename(columns={"Price": "Price A"})
    page = open_page("your_data")
    upload_file(page, "sales.csv", log.assign(**{"Price B": 2 * log["Price A"]}).to_csv(index=False).encode())
    wait_until_idle(page)
    assert "It could be 'Price A', 'Price B'. Choose one, with “Price”." in get_main_text(page)
    select_dropdown_option(page, "Price", "Price B")
    wait_until_idle(page)
    assert get_price_list_rows(page)["Product"][:2] == ["240", "160"]
    click_and_wait(page, "One product", "tab")
    fill_input(page, "Stock N", 100)
    wait_until_idle(page)
    open_expander(page, "Columns and choices")
    select_dropdown_option(page, "Price", "Price A")
    wait_until_idle(page)
    assert (
        get_input_value(page, "Stock N") == "240"
        and 44 <= float(page.get_by_test_id("stMetricValue").first.inner_text()) <= 80
    )
    select_dropdown_option(page, "Level of demand", "This season's sales so far")
    wait_until_idle(page)
    for label, input_value in (("Prices so far", "80 80 68"), ("Units so far", "4 5 6")):
        fill_input(page, label, input_value)
        wait_until_idle(page)
    assert (get_input_value(page, "Period t"), get_input_value(page, "Stock left")) == ("4", "225")
    assert float(page.get_by_test_id("stMetricValue").first.inner_text()) < 68
    page.reload()
    wait_until_idle(page)
    roles = page.locator(".st-key-column-roles tbody td").all_text_contents()
    roles = dict(zip(roles[::2], roles[1::2], strict=True))
    assert (roles["Price A"], roles["Price B"]) == ("price", "unused: restates the price or the time")
    click_and_wait(page, "Remove the log")
    assert "Price list" not in get_main_text(page) and "Open a log" in get_main_text(page)
