"""A server on the loopback interface and a Chromium driver, for the browser tests and the benchmarks."""

import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.helpers.paths import ROOT

# The headless shell comes first, because it opens a page with a quarter less CPU time.
_BROWSER_NAMES = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
CHROMIUM_PATH = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _BROWSER_NAMES)), None)
CLASS_COMMAND = sys.executable, "-m", "pricing", "class", "--address", "127.0.0.1"
STREAMLIT_COMMAND = sys.executable, "-m", "streamlit", "run", "app.py"
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_SCREEN_SCRIPT, _LAYOUT_SCRIPT = (
    Path(__file__).with_name(name).read_text("utf-8") for name in ("screen.js", "layout.js")
)
_IS_IDLE_SCRIPT = """() => document.querySelector('[data-testid=stApp]')?.dataset.testScriptState == 'notRunning'
    && !!document.querySelector('[data-testid=stPageLink]')
    && !document.querySelector('[data-stale=true], [data-testid=stSkeleton], .dragging')
    && [...document.querySelectorAll('[class*=st-key-part-]')].every(c => c.querySelector('.part[aria-busy=false]'))"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_app_server(
    cache_directory, command=STREAMLIT_COMMAND, cwd=ROOT, headless=True, port=None, **environment_variables
):
    """Start `command` as a server and yield its base URL and process."""
    port = port or find_free_port()
    flags = ["--server.port", str(port), "--server.headless", str(headless)]
    environment = (
        os.environ
        | {"PRICING_CACHE": str(cache_directory), "PRICING_DATA": str(Path(cache_directory) / "data")}
        | environment_variables
    )
    process = subprocess.Popen([*command, *flags], cwd=cwd, env=environment, stdout=subprocess.DEVNULL)
    base_url = f"http://127.0.0.1:{port}"
    try:
        for _ in range(1200):
            with suppress(OSError), urllib.request.urlopen(f"{base_url}/_stcore/health", timeout=1):
                break
            time.sleep(0.05)
        yield base_url, process
    finally:
        process.kill()
        process.wait()


def get_host_url(base_url, cache_directory):
    """Return the host URL of the class server that `run_app_server` started on `cache_directory`."""
    with closing(sqlite3.connect(Path(cache_directory) / "data" / "rooms.sqlite")) as connection:
        return f"{base_url}/host?key={connection.execute('SELECT key FROM host').fetchone()[0]}"


@contextmanager
def launch_chromium(optimize_scripts=False):
    """Yield a Chromium browser, with V8's optimizing compilers disabled unless `optimize_scripts` is true.

    Test pages are too short-lived to amortize the compilation. Benchmarks enable it, as users' browsers do.
    """
    from playwright.sync_api import sync_playwright

    script_flags = [] if optimize_scripts else ["--js-flags=--max-opt=1 --min-semi-space-size=64"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=[*_CHROMIUM_FLAGS, *script_flags])


def open_in_new_context(browser, url, **options):
    """Return a page that has loaded `url` in a new browser context."""
    return load_page(browser.new_context().new_page(), url, **options)


def load_page(page, url, width=1280, height=720, theme="light"):
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(color_scheme=theme)
    page.set_default_timeout(int(os.environ.get("PAGE_TIMEOUT_MS", "60000")))
    page.goto(url)
    wait_until_idle(page)
    return page


def wait_until_idle(page, delay_ms=400):
    for _ in range(2):
        page.wait_for_timeout(delay_ms)
        page.wait_for_function(_IS_IDLE_SCRIPT)


def find_widget(page, kind, label):
    label_locator = (
        page.get_by_test_id("stWidgetLabel").locator("p").filter(has_text=re.compile(f"^{re.escape(label)}$"))
    )
    return page.get_by_test_id(kind).filter(has=label_locator).first


def drag_slider(page, label, fraction):
    """Drag a slider to `fraction` of its length and return the value displayed just before the release."""
    slider = find_widget(page, "stSlider", label)
    slider.evaluate("slider => slider.scrollIntoView({block: 'center'})")
    thumb_label = slider.get_by_test_id("stSliderThumbValue").first
    box, thumb = slider.bounding_box(), thumb_label.locator("..").bounding_box()
    center_y = thumb["y"] + thumb["height"] / 2
    page.mouse.move(thumb["x"] + thumb["width"] / 2, center_y)
    page.mouse.down()
    page.mouse.move(box["x"] + fraction * box["width"], center_y, steps=2)
    page.wait_for_timeout(50)
    displayed_value = thumb_label.inner_text()
    page.mouse.up()
    return displayed_value


def hold_slider(page, label, *fractions):
    """Press a slider's thumb, move it through `fractions` of its length, and return its last displayed value."""
    slider = find_widget(page, "stSlider", label)
    thumb_label = slider.get_by_test_id("stSliderThumbValue")
    box, thumb = slider.bounding_box(), thumb_label.locator("..").bounding_box()
    y = thumb["y"] + thumb["height"] / 2
    page.mouse.move(thumb["x"] + thumb["width"] / 2, y)
    page.mouse.down()
    for fraction in fractions:
        page.mouse.move(box["x"] + fraction * box["width"], y, steps=4)
    page.wait_for_timeout(500)
    return float(thumb_label.inner_text().replace(",", ""))


def get_slider_range(page, label):
    return (
        find_widget(page, "stSlider", label)
        .locator("input")
        .first.evaluate("range => [range.min, range.max, range.step]")
    )


def fill_input(page, label, value):
    input_field = page.locator(f'input[aria-label="{label}"]:not([type=range]):visible').first
    input_field.fill(str(value))
    input_field.press("Enter")


def select_dropdown_option(page, label, option):
    selectbox = find_widget(page, "stSelectbox", label)
    # Scrolling closes an open dropdown, so it must finish before the click.
    selectbox.evaluate("box => box.scrollIntoView({block: 'center'})")
    page.wait_for_timeout(200)
    selectbox.get_by_role("button", name="Open", exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def click_toggle(page, label):
    find_widget(page, "stCheckbox", label).get_by_test_id("stWidgetLabel").locator("p").click()


def select_button_option(page, label, option):
    """Click `option` in the button group named `label`."""
    find_widget(page, "stButtonGroup", label).get_by_text(option, exact=True).click()


def find_button(root, name):
    return root.get_by_role("button", name=re.compile(rf"^(?!Help for).*{re.escape(name)}")).first


def double_click(page, target, interval_ms):
    """Click twice at one position, `interval_ms` apart, even if the page changes between the clicks."""
    target.evaluate("target => target.scrollIntoView({block: 'center'})")
    box = target.bounding_box()
    position = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    page.mouse.move(**position)
    # Explicit timestamps keep a loaded machine from splitting the double click into two single clicks.
    cdp_session, start_time = page.context.new_cdp_session(page), time.time()
    for click_count in (1, 2):
        for event_type in ("mousePressed", "mouseReleased"):
            click = {
                "button": "left",
                "clickCount": click_count,
                "timestamp": start_time + (click_count - 1) * interval_ms / 1000,
            }
            cdp_session.send("Input.dispatchMouseEvent", {"type": event_type, **position, **click})
        page.wait_for_timeout(interval_ms)
    cdp_session.detach()


def click_and_wait(page, name, role="button"):
    page.get_by_role(role, name=re.compile(rf"^(?!Help for).*{re.escape(name)}")).first.click()
    wait_until_idle(page)


def find_charts(page):
    return page.get_by_test_id("stMain").locator(".chart")


@contextmanager
def open_popover(page, key):
    page.locator(f".st-key-{key} button:visible").first.click()
    page.get_by_test_id("stPopoverBody").wait_for()
    yield
    wait_until_idle(page, 120)
    page.keyboard.press("Escape")
    page.get_by_test_id("stPopoverBody").wait_for(state="hidden")


def click_option(page, label):
    """Click the toggle or button `label` under Options."""
    with open_popover(page, "options"):
        page.get_by_test_id("stPopoverBody").get_by_text(label, exact=True).first.click()


def download_from_menu(page, name):
    with open_popover(page, "downloads"):
        return download_file(page, page.locator(f".st-key-download_{name} button:visible"))


def download_file(page, target):
    with page.expect_download() as download_info:
        target.first.click()
    return Path(download_info.value.path())


def is_in_viewport(page, target):
    box = target.first.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"] + 1


def open_expander(page, title):
    expander = page.locator("details").filter(has=page.locator("summary", has_text=title))
    if expander.get_attribute("open") is None:
        expander.locator("summary").click()
        page.wait_for_timeout(600)


def upload_file(page, name, content, label=None):
    uploader = find_widget(page, "stFileUploader", label) if label else page.get_by_test_id("stFileUploader").last
    uploader.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


def get_screen_state(page):
    return page.evaluate(_SCREEN_SCRIPT)


def find_layout_defects(page):
    """Return the defects that persist. On a loaded machine, charts can overlap briefly until they are resized."""
    if not page.evaluate(_LAYOUT_SCRIPT):
        return []
    wait_until_idle(page, 1000)
    return page.evaluate(_LAYOUT_SCRIPT)


def get_main_text(page):
    return page.get_by_test_id("stMain").inner_text().replace("\u2060", "")


def get_card_text(page, card_key):
    return " ".join(page.locator(f".st-key-card-{card_key}").inner_text().split())
