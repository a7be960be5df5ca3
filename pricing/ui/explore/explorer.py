"""The explorer page: an introduction, cards, and a tab for each view of the comparison."""

from collections.abc import Callable
from functools import partial

from pricing.ui.explore import cards, curve_tabs, header, learning_tab, policy_tab, season_tab, why_tab
from pricing.ui.shared import controls, page, toolbar
from pricing.ui.shared.session import LEARNING_TAB_KEY


def render_explorer() -> None:
    session = page.start_page("Explore")
    header.render_introduction(session)
    comparison = page.solve_comparison(session)
    header.render_finding()
    options_container = toolbar.render_toolbar(session, partial(cards.render_retrain_buttons, session))
    rules_container = cards.render_cards(session)
    views: controls.Choices[Callable[[], None]] = {
        "policy-and-outcome": ("Policy and outcome", partial(policy_tab.render_policy_tab, session, options_container)),
        why_tab.TAB_KEY: ("Why this price?", partial(why_tab.render_why_tab, session)),
        "revenue-curves": ("Revenue curves", partial(curve_tabs.render_season_curves, session)),
        "regret": ("Regret", curve_tabs.render_regret),
        "one-season": ("One season", partial(season_tab.render_season_tab, session)),
        "data-budget": ("Data budget", curve_tabs.render_data_budget),
        LEARNING_TAB_KEY: ("Cost of learning", partial(learning_tab.render_learning_tab, session)),
        "fitted-demand": ("Fitted demand", partial(curve_tabs.render_fitted_demand, session)),
    }
    page.render_tabs(why_tab.TABS_KEY, views)
    if rules_container:
        with rules_container:
            cards.render_price_rules_card(comparison.optimal)
