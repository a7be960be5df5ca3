"""The application's cache and data directories."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_APPLICATION_NAME = "dynamic-pricing-explorer"


def get_cache_directory() -> Path:
    """Return `PRICING_CACHE`, or `cache` in a checkout, or the user's cache directory."""
    if configured := os.environ.get("PRICING_CACHE"):
        return Path(configured)
    root = PACKAGE_DIRECTORY.parent
    is_checkout = (root / "app.py").exists() and (root / "pyproject.toml").exists()
    return root / "cache" if is_checkout else user_cache_path(_APPLICATION_NAME)


def get_data_directory() -> Path:
    """Return `PRICING_DATA`, or the user's data directory."""
    return Path(os.environ.get("PRICING_DATA") or user_data_path(_APPLICATION_NAME, appauthor=False))
