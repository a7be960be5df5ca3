"""A reference model of the expected UI, independent of the app's state. `random_walk.py` drives both."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache

import pricing
from pricing.dp.solve import solve_mdp
from pricing.editing.presets import format_preset_label
from pricing.estimation.data_collection import collect_data
from pricing.estimation.model_selection import fit_demand
from pricing.estimation.residuals import compute_corrected_rates
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.files import PRESETS, scenario_from_dict, scenario_to_dict
from pricing.model.market import Market
from pricing.model.mdp import PricingMDP
from pricing.runs.pretrained import find_pretrained_agent
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

METHOD_NAMES_BY_TITLE = {
    "Optimal": "optimal",
    "Fitted DP": "fitted-dp",
    "DQN": "dqn",
    "A2C": "a2c",
    "PPO": "ppo",
    "Fixed price": "fixed-price",
}
TARGET_KEYS_BY_LABEL = {"Penalty μ": "penalty", "Revenue target": "revenue", "Target period τ": "period"}
DEMAND_KEYS_BY_LABEL = {
    "Demand level α": "alpha",
    "Price sensitivity β": "beta",
    "Choke price": "choke",
    "Growth g": "growth",
}
# Selectors that show the same stored value as another.
SHARED_SELECTIONS = {"Product": "Product to edit", "Target to report": "Target to edit"}
TABS = {
    "Explore": [
        "Policy and outcome",
        "Why this price?",
        "Revenue curves",
        "Regret",
        "One season",
        "Data budget",
        "Cost of learning",
        "Fitted demand",
    ],
    "Study": [
        "Learning curves",
        "Violins",
        "The paper's claims",
        "Experiments",
        "Training time",
        "When RL wins",
        "Scaling",
    ],
    "What if": ["Sweep", "Revenue against probability"],
}


class SelectOptions(list):
    """The options of a select box, with the default first."""


class ButtonGroupOptions(SelectOptions):
    """The options of a button group, with the default first."""


def load_preset_fields(name):
    return scenario_to_dict(pricing.load_scenario(name))


@dataclass
class ExpectedState:
    """The state that the browser's Back button restores."""

    fields: dict = field(default_factory=lambda: load_preset_fields("env2"))
    opened: dict = field(default_factory=lambda: load_preset_fields("env2"))
    methods: list = field(default_factory=lambda: ["Optimal", "Fitted DP", "PPO", "Fixed price"])
    episodes: int = 2000
    seed: int = 0
    frozen: bool = False
    baseline: ExpectedState | None = None
    page: str = "Explore"
    view: dict = field(default_factory=dict)  # by label: a toggle or slider value, or an option index

    def copy(self):
        return deepcopy(self)

    @property
    def scenario(self):
        return scenario_from_dict(self.fields)

    def index(self, label, count):
        index = self.view.get(SHARED_SELECTIONS.get(label, label), 0)
        return index if index < count else 0

    @property
    def tab(self):
        return TABS[self.page][self.view.get(self.page, 0)] if self.page in TABS else None

    @property
    def typology(self):
        return self.fields["typology"][self.index("Product to edit", len(self.fields["typology"]))]

    @property
    def targets(self):
        return self.fields.get("target", [])

    @property
    def labels(self):
        return [entry.get("name") or f"Typology {k}" for k, entry in enumerate(self.fields["typology"], 1)]

    def get_slider_bindings(self):
        """Return the (dictionary, key) pair that each sidebar slider edits, by label."""
        target = self.targets[self.index("Target to edit", len(self.targets))] if self.targets else None
        demand = self.typology["demand"]
        bindings = {label: (target, key) for label, key in TARGET_KEYS_BY_LABEL.items() if target}
        bindings |= {label: (demand, key) for label, key in DEMAND_KEYS_BY_LABEL.items() if key in demand}
        return bindings | {"Stock N": (self.typology, "inventory"), "Periods T": (self.fields, "horizon")}

    def get_sidebar_controls(self):
        if self.page in ("Lessons", "Your data", "Class"):
            return {}
        preset = next((name for name in PRESETS if load_preset_fields(name) == self.opened), None)
        return {
            "Scenario": format_preset_label(preset) if preset else "",
            "Target to edit": SelectOptions(f"Target {j + 1}" for j in range(len(self.targets))),
            "Product to edit": SelectOptions(self.labels),
            **{label: entry[key] for label, (entry, key) in self.get_slider_bindings().items()},
            "Data budget (episodes)": self.episodes,
            "Seed": self.seed,
            "Type exact values": self.view.get("Type exact values", False),
        }

    def get_expander_controls(self):
        """Return the sidebar controls inside expanders, which are compared only when visible."""
        typology, demand = self.typology, self.typology["demand"]
        controls = {
            "Evenly spaced prices": True,
            "Lowest price": typology["prices"]["min"],
            "Highest price": typology["prices"]["max"],
            "Number of prices": typology["prices"]["count"],
            "Response to price": demand["kind"],
            "Change over time": "Steady growth" if "growth" in demand else "exp(a t² + b t + c)",
            "exp(a t² + b t + c)": ", ".join(map(str, demand.get("log_quadratic", []))),
            "Dispersion": demand.get("dispersion", 1),
            "Unit cost": typology.get("unit_cost", 0),
            "Salvage value": typology.get("salvage", 0),
            "Growth of β": 0,
            "Limited customers": False,
            "Product name": typology.get("name", ""),
        }
        return controls | {"Scenario name": self.fields.get("name", "")}


def _get_method_controls(state):
    freeze_toggle = {"Freeze Fitted DP": state.frozen} if "Fitted DP" in state.methods and state.page == "Play" else {}
    return {"Methods": [title for title in METHOD_NAMES_BY_TITLE if title in state.methods]} | freeze_toggle


def _get_policy_options(state):
    titles = [
        title
        for title, evaluation in compute_expected_cards(state).items()
        if evaluation and "ptimal" not in title and "Approx" not in title
    ]
    return SelectOptions([get_optimum_title(state), *titles])


def _get_explore_controls(state):
    typology_control, horizon = {"Product": SelectOptions(state.labels)}, state.fields["horizon"]
    inventory = state.fields["typology"][state.index("Product", len(state.labels))]["inventory"]
    periods = sorted(target["period"] for target in state.targets)
    edited_period = periods and state.targets[state.index("Target to edit", len(periods))]["period"]
    has_fit = any(
        title.endswith("Fitted DP") and evaluation for title, evaluation in compute_expected_cards(state).items()
    )
    controls_by_tab = {
        "Policy and outcome": typology_control
        | {"Show": ButtonGroupOptions(["Price", "Value", "Bid price"])}
        | ({"Violins": f"Violins at period {edited_period}"} if len(periods) > 1 else {}),
        "Why this price?": typology_control
        | {"Heatmap of": _get_policy_options(state)[0] if len(_get_policy_options(state)) > 1 else SelectOptions()}
        | {"Period t": (horizon + 1) // 2, "Stock N": (inventory + 1) // 2},
        "Revenue curves": typology_control,
        "Regret": {},
        "One season": typology_control | {"Season": 1} | ({"Up to period": horizon} if horizon > 1 else {}),
        "Data budget": {},
        "Cost of learning": {},
        "Fitted demand": (typology_control | ({"Period t": (horizon + 1) // 2} if horizon > 1 else {}))
        if has_fit
        else {},
    }
    return _get_method_controls(state) | controls_by_tab[state.tab]


def _get_play_controls(state):
    guide_control = {"Step follows": _get_policy_options(state)[0]} if len(_get_policy_options(state)) > 1 else {}
    return _get_method_controls(state) | guide_control | {"Season number": state.seed, "Autoplay": False}


def _get_what_if_controls(state):
    target_control = {"Target to report": SelectOptions(f"Period {target['period']}" for target in state.targets)}
    if state.tab != "Sweep":
        return target_control
    probability_control = {"How often should the target be met?": "70%"} if state.targets else {}
    default_parameter = "Penalty μ" if state.targets else "Stock N"
    label_suffix = (
        (" (target 1)" if len(state.targets) > 1 else "")
        if state.targets
        else f" ({state.labels[0]})" * (len(state.labels) > 1)
    )
    return (
        _get_method_controls(state)
        | target_control
        | probability_control
        | {"Sweep": default_parameter + label_suffix, "Range": ...}
    )


def _get_train_controls(_):
    return {
        "Algorithms": ["PPO"],
        "Family": ButtonGroupOptions(["Our settings", "The paper's"]),
        "Episodes": 2000,
        "Seed": 0,
    }


def _get_study_controls(state):
    settings = {"Settings": ButtonGroupOptions(["The paper's", "Ours"])}
    axes = {
        "Episodes": ButtonGroupOptions(["Asked for", "Really used"]),
        "Measure": ButtonGroupOptions(["Reward", "Revenue"]),
    }
    return {
        "Learning curves": settings | axes,
        "Experiments": axes | {"Experiment": ...},
        "When RL wins": {
            "Who competes": ButtonGroupOptions(["Blind DP against RL", "With Fitted DP", "With the hybrid too"]),
            "One row in detail": ...,
        },
        "Scaling": {
            "What grows": ButtonGroupOptions(["Products K", "Stock N", "Periods T"]),
            "Rerun a slice on this machine": False,
        },
    }.get(state.tab, settings)


# Register each new page here. A control missing from its entry fails the random walk; `...` matches any value.
PAGES = {
    "Explore": _get_explore_controls,
    "Play": _get_play_controls,
    "Class": lambda _: {},
    "What if": _get_what_if_controls,
    "Train": _get_train_controls,
    "Lessons": lambda _: {},
    "Study": _get_study_controls,
    "Your data": lambda _: {},
}


def get_optimum_title(state):
    return "Optimal" if _solve_scenario(state.scenario).exact else "Approximate DP"


@lru_cache
def _solve_scenario(scenario):
    return solve_mdp(scenario.world, INTERACTIVE_BUDGET)


def compute_expected_cards(state):
    """Return each method's evaluation by card title, or None for a method incompatible with the scenario."""
    evaluations = {}
    for title in filter(state.methods.__contains__, METHOD_NAMES_BY_TITLE):
        opened = scenario_from_dict(state.opened)
        frozen, evaluation = _evaluate_method(
            METHOD_NAMES_BY_TITLE[title], state.scenario, state.episodes, state.seed, opened, state.frozen
        )
        evaluations[get_optimum_title(state) if title == "Optimal" else "Frozen " * frozen + title] = evaluation
    return evaluations


@lru_cache(maxsize=512)
def _evaluate_method(method, scenario, episodes, seed, opened, is_frozen):
    training_scenario = scenario
    try:
        if method == "optimal":
            policy = _solve_scenario(scenario).policy
        elif method == "fitted-dp":
            training_scenario = opened if is_frozen else scenario
            policy = _fit_policy(training_scenario, scenario, episodes, seed)
        elif method == "fixed-price":
            policy = pricing.run(scenario, method, cache=False).policy
        else:
            policy = find_pretrained_agent(method, scenario, opened)
            training_scenario = policy.scenario
        return training_scenario.fingerprint != scenario.fingerprint, evaluate_policy(
            scenario.world, getattr(policy, "agent", policy), INTERACTIVE_BUDGET
        )
    except pricing.InputError:
        return False, None


def _fit_policy(training_scenario, scenario, episodes, seed):
    if [typology.prices for typology in training_scenario.typologies] != [
        typology.prices for typology in scenario.typologies
    ] or scenario.horizon > training_scenario.horizon:
        raise pricing.InputError("The fit says nothing of this market.")
    fits = [
        fit_demand(records)
        for records in collect_data(Market(training_scenario.world, seed), episodes, seed, paced=True)[0]
    ]
    estimated_mdp = PricingMDP.from_rates(
        scenario.dynamics,
        [compute_corrected_rates(fit)[: scenario.horizon] for fit in fits],
        [fit.dispersion for fit in fits],
        [fit.customers for fit in fits],
    )
    return solve_mdp(estimated_mdp, INTERACTIVE_BUDGET).policy
