import pytest
from hypothesis import settings

from tests.helpers.browser_driver import CHROMIUM_PATH, launch_chromium, load_page, run_app_server

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "browser":
            item.add_marker(pytest.mark.browser)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    monkeypatch.setenv("PRICING_CACHE", str(directory))
    monkeypatch.setenv("PRICING_DATA", str(tmp_path / "data"))
    return directory


@pytest.fixture
def cli(capsys):
    """Return a function that runs the CLI in this process and returns its exit status, stdout and stderr."""
    from pricing.cli import main

    def run_cli(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_cli


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed")
    with run_app_server(tmp_path_factory.mktemp("cache")) as (base_url, process), launch_chromium() as browser:
        yield browser, base_url, process


@pytest.fixture(scope="module")
def idle_pages():
    """Hold pages for reuse. Their processes have Streamlit's scripts compiled, which halves the load time."""
    return []


@pytest.fixture
def open_page(site, idle_pages):
    """Return a function that opens a path or URL as a new client, in a browser context without cookies."""
    browser, base_url, _ = site
    opened_pages = []

    def open_path(path="", **options):
        opened_pages.append(idle_pages.pop() if idle_pages else browser.new_context().new_page())
        return load_page(opened_pages[-1], path if path.startswith("http") else f"{base_url}/{path}", **options)

    yield open_path
    pages = [page for context in browser.contexts for page in context.pages]
    exception_texts = [page.get_by_test_id("stException").all_inner_texts() for page in pages]
    for page in pages:
        if page in opened_pages:
            page.goto(f"{base_url}/_stcore/health")
            page.evaluate("localStorage.clear(); sessionStorage.clear()")
            page.context.clear_cookies()
            idle_pages.append(page)
        elif page not in idle_pages:
            page.close()
    assert not any(exception_texts)
