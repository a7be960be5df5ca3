"""Redirect stored links to /scaling to the Scaling tab of the Study page."""

from pricing.ui.shared import page
from pricing.ui.shared.session import resume_session

session = resume_session("Study")
session.view["study_tab"] = "scaling"
page.switch_page("Study", session)
