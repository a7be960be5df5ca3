"""The Lessons page: predefined configurations for teaching."""

from pricing.ui.lessons import gallery
from pricing.ui.shared import page

gallery.render_lessons_page(page.start_page("Lessons", with_sidebar=False))
