"""Functions that drive the pages with Streamlit's AppTest, without a browser."""

import html
import json
import re

from streamlit.testing.v1 import AppTest

import pricing
from pricing.ui.shared.controls import slugify
from pricing.ui.shared.links import Experiment, to_query
from pricing.ui.shared.page import MENU
from tests.helpers.paths import ROOT


def open_app_page(page="Explore", scenario=None, methods=("optimal", "fitted-dp", "ppo"), query=None, **view):
    app = AppTest.from_file(ROOT / "app.py", default_timeout=120)
    app.query_params.update(query or to_query(Experiment(scenario or pricing.load_scenario("env2"), tuple(methods))))
    app.query_params.update({name: slugify(str(value)) for name, value in view.items()})
    return assert_valid_page(app.switch_page(MENU[page][0]).run())


def find_app_widget(app, kind, label):
    return next(widget for widget in app.get(kind) if widget.label.startswith(label))


def assert_valid_page(app):
    """Assert that `app` has no exception, no NaN or infinity in its text and no empty chart. Return it."""
    assert not app.exception, (app.exception[0].message, app.exception[0].stack_trace[-3:])
    assert not re.findall(r".{0,60}\b(?<!not )(?:nan|inf)\b", get_app_text(app))
    for chart in get_app_charts(app):
        assert any(any(json.loads(columns).values()) for columns in chart["tables"].values())
    return app


def get_app_parts(root):
    return [json.loads(element.proto.json) for element in root.get("bidi_component")]


def get_app_charts(app):
    """Return the serialized figures of the main area."""
    return [figure for part in get_app_parts(app.main) for figure in part["panels"]]


def get_app_text(app):
    texts = [element.value for kind in ("markdown", "caption", "metric", "latex", "error") for element in app.get(kind)]
    texts += [html.unescape(" ".join([part["html"], *part.get("headings", [])])) for part in get_app_parts(app)]
    return " ".join([*texts, *(element.proto.body for element in app.get("html"))]).replace("\\", "")


def get_app_scenario(app):
    return app.session_state["session"].scenario
