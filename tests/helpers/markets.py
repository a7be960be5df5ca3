"""Scenarios and field paths that several test modules use."""

import pricing

ENV1, RIVAL, SUBSTITUTES, RETAILER = map(pricing.load_scenario, ("env1", "rival", "substitutes", "retailer"))


RIVAL_SENSITIVITY_PATH, LEVEL_SPREAD_PATH = ("typology", 0, "rival", "sensitivity"), ("market", "level_spread")


LATENT_LEVEL_SCENARIO, LATENT_LEVEL_OPTIMUM = pricing.with_value(ENV1, LEVEL_SPREAD_PATH, 0.6), 10.5483713667


PRICE_RULES_PATH, DEMAND_PATH, TARGET_PATH = ("typology", 0, "price_rules"), ("typology", 0, "demand"), ("target", 0)


def load_edited_preset(preset, changes):
    scenario = pricing.load_scenario(preset)
    for path, value in changes.items():
        scenario = pricing.with_value(scenario, path, value)
    return scenario
