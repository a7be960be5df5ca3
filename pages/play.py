"""Play one season against the methods."""

import streamlit as st

from pricing.ui.play import commands, panels
from pricing.ui.shared import downloads, page
from pricing.ui.shared.widgets import catch_input_errors, render_failures

session = page.start_page("Play")
comparison = page.solve_comparison(session)
results = comparison.results_with_optimal
game = commands.resume_game(session, results)
left, right = st.columns([2, 3])
move, season, periods = (left.container() for _ in range(3))
with move:
    panels.render_scoreboard(game)
    panels.render_debrief(game, comparison.optimal, periods) if game.is_over else panels.render_price_controls(game)
with season:
    panels.render_season_controls(session, game, results)
with right, catch_input_errors():
    panels.render_game_comparison(session, game, results)
    render_failures(comparison)
downloads.render_download_menu()
