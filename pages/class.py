"""The Class page: the host opens a room and displays it on a projector."""

import streamlit as st

from pricing.ui.classroom import lobby, projector
from pricing.ui.shared import hosting, page
from pricing.ui.shared.widgets import catch_input_errors

session = page.start_page("Class", with_sidebar=False)
if hosting.rooms is None:
    st.info("A class plays one market on their phones. To host one, stop this server and start `pricing class`.")
elif not hosting.is_host():
    st.html('<p><a href="/join">Join a room</a> with the code on the projector.</p>')
elif code := lobby.get_selected_room_code(session, hosting.rooms):
    with catch_input_errors():
        projector.render_projector(session, hosting.rooms, code)
else:
    lobby.render_lobby(session, hosting.rooms)
