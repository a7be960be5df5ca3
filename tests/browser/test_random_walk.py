"""Random walk tests. `make walk` runs more and longer walks, and WALK_SEED sets the first seed."""

import os

import pytest

from pricing.ui.shared.page import MENU
from tests.helpers.expected_ui import PAGES
from tests.helpers.random_walk import RandomWalk

FIRST_SEED, WALK_COUNT, STEP_COUNT = (
    int(os.environ.get(name, default)) for name, default in (("WALK_SEED", 0), ("WALKS", 1), ("WALK_STEPS", 35))
)


def test_reference_model_covers_every_page():
    assert list(PAGES) == list(MENU)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + WALK_COUNT))
def test_controls_and_cards_match_reference_model_after_each_step(open_page, seed):
    walk = RandomWalk(open_page(), seed)
    walk.run(STEP_COUNT)
    assert len(walk.history) > 1
