"""The directories of the repository and of the tests' data files."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
ROOT, HARD_MARKETS_DIRECTORY = TESTS_DIRECTORY.parent, TESTS_DIRECTORY / "hard"
FORMAT_V1_DIRECTORY = TESTS_DIRECTORY / "formats" / "1"
