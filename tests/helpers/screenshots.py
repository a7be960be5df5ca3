"""Capture the documentation's screenshots at 1280 x 720. Run with `make pictures`."""

import tempfile

from tests.helpers.browser_driver import (
    CLASS_COMMAND,
    click_and_wait,
    find_button,
    get_host_url,
    launch_chromium,
    open_in_new_context,
    run_app_server,
    wait_until_idle,
)
from tests.helpers.paths import ROOT


def save_screenshot(page, name):
    page.mouse.move(1279, 719)  # avoids a hover tooltip
    wait_until_idle(page)
    page.screenshot(path=ROOT / "docs" / "pictures" / f"{name}.png")
    page.context.close()


def capture_app_pages(browser, base_url):
    for name, path in {"explore": "", "what_if": "what_if", "study": "study"}.items():
        save_screenshot(open_in_new_context(browser, f"{base_url}/{path}"), name)
    page = open_in_new_context(browser, f"{base_url}/play?preset=env4")
    for period in range(1, 6):
        click_and_wait(page, f"Sell in period {period}")
    save_screenshot(page, "play")
    page = open_in_new_context(browser, f"{base_url}/train?preset=env1&algorithms=q-learning&train_episodes=2000")
    find_button(page.locator(".st-key-train"), "Train").click()
    page.get_by_text(", 2,000 episodes").first.wait_for()
    save_screenshot(page, "train")
    page = open_in_new_context(browser, f"{base_url}/your_data")
    click_and_wait(page, "Try the example")
    save_screenshot(page, "your_data")


def capture_class_page(browser, host_url):
    page = open_in_new_context(browser, host_url)
    click_and_wait(page, "Open a room")
    page.locator(".room .code").wait_for()
    save_screenshot(page, "class")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, launch_chromium() as browser:
        with run_app_server(folder) as (address, _):
            capture_app_pages(browser, address)
        with run_app_server(folder, CLASS_COMMAND) as (address, _):
            capture_class_page(browser, get_host_url(address, folder))
