"""Train agents live."""

from pricing.ui.shared import downloads, jobs, page
from pricing.ui.train import agents, form

session = page.start_page("Train")
form.render_training_form(session)
jobs.poll_jobs(
    [training.job for training in session.client_state.trainings], lambda: form.render_training_progress(session)
)
agents.render_agent_list(session)
downloads.render_download_menu()
