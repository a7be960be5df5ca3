"""The What if page: parameter sweeps, the penalty search and the revenue-probability frontier."""

from pricing.ui.shared import jobs, page, toolbar
from pricing.ui.what_if.frontier import render_frontier
from pricing.ui.what_if.sweeps import render_sweep

session = page.start_page("What if")


def render_sweep_tab() -> None:
    jobs.poll_learners(session)
    toolbar.render_toolbar(session)
    render_sweep(session)


page.render_tabs(
    "what_if_tab",
    {
        "sweep": ("Sweep", render_sweep_tab),
        "revenue-against-chance": ("Revenue against probability", lambda: render_frontier(session)),
    },
)
