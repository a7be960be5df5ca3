"""The explorer: `streamlit run app.py`.

Streamlit imports this file once to find the `st.App`, and then runs it as `__main__` for each view of the page.
"""

import streamlit as st

lazy from pricing.ui.explore.explorer import render_explorer
lazy from pricing.ui.shared.server import FRAME_ROUTE, prepare_server

if __name__ == "__main__":
    render_explorer()
else:
    app = st.App(__file__, routes=[FRAME_ROUTE], lifespan=prepare_server)
