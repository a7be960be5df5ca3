"""The Study page: the replication of the paper's experiments, and method comparisons by market."""

from pricing.ui.shared import page
from pricing.ui.study import effects_map, scaling, tabs

session = page.start_page("Study")
page.render_tabs(
    "study_tab",
    {
        "learning-curves": ("Learning curves", tabs.render_learning_curves),
        "violins": ("Violins", tabs.render_violins),
        "the-papers-claims": ("The paper's claims", tabs.render_claims),
        "experiments": ("Experiments", tabs.render_experiments),
        "training-time": ("Training time", tabs.render_training_times),
        "when-rl-wins": ("When RL wins", effects_map.render_effects_map),
        "scaling": ("Scaling", lambda: scaling.render_scaling_tab(session)),
        "your-scenario": ("Your scenario", lambda: tabs.render_user_study(session)),
    },
)
