import json
import os
import subprocess
import sys

import pytest

from tests.helpers.browser_driver import (
    CHROMIUM_PATH,
    get_main_text,
    launch_chromium,
    open_in_new_context,
    run_app_server,
)
from tests.helpers.paths import ROOT


@pytest.mark.slow
def test_installed_wheel_runs_from_path_with_spaces_and_non_ascii(tmp_path, monkeypatch):
    install_directory = tmp_path / "mes données" / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", install_directory, ROOT], check=True)
    monkeypatch.setenv("PYTHONPATH", str(install_directory))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.delenv("PRICING_CACHE")
    command = [sys.executable, "-m", "pricing"]
    process = subprocess.run(
        [*command, "run", "env2", "--method", "ppo", "--pretrained", "--json"], cwd=tmp_path, capture_output=True
    )
    assert json.loads(process.stdout)["upper_bound"] == pytest.approx(15.3948247461)
    assert (install_directory / "pricing_app" / ".streamlit" / "config.toml").exists() and not (
        install_directory / "cache"
    ).exists()
    assert sys.platform != "linux" or os.listdir(tmp_path / "user") == ["dynamic-pricing-explorer"]
    if CHROMIUM_PATH:
        with (
            run_app_server(tmp_path / "cache", [*command, "app"], tmp_path) as (base_url, _),
            launch_chromium() as browser,
        ):
            page = open_in_new_context(browser, f"{base_url}/study")
            assert "Figure 2" in get_main_text(page) and not page.get_by_test_id("stSidebarNav").count()
