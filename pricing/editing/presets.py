"""A plain name and a description for each preset."""

from typing import NamedTuple

from pricing.model.files import PAPER_PRESETS, load_scenario


class PresetText(NamedTuple):
    title: str
    description: str
    units: str = "units"  # what is sold


PRESET_TEXTS = {
    "env1": PresetText("One product", "The basic problem: sell now, or wait for a better price."),
    "env2": PresetText("Two products, a target", "Two identical products share one revenue target."),
    "env3": PresetText("Cheap and premium", "Two unlike products share one revenue target."),
    "env4": PresetText("One product, a target", "A revenue target falls due halfway through the season."),
    "env5": PresetText("Curved demand", "Demand is not linear in the price or in time."),
    "env5-printed": PresetText("Flat demand", "As the paper prints Env 5: demand hardly responds to price."),
    "airline": PresetText("Airline seats", "Business travellers book late, and mind the fare less.", "seats"),
    "flats": PresetText(
        "Flats and a bank loan", "Loan milestones, and prices that never fall. Money is in thousands.", "flats"
    ),
    "retailer": PresetText("Fashion markdowns", "The first weeks' sales reveal whether the item is a hit."),
    "rival": PresetText("A price war", "A competitor undercuts each price that you set."),
    "substitutes": PresetText("Substitute products", "A cut in one price takes sales from the other product."),
    "four-prices": PresetText("Four prices", "One customer a period: a standard test of pricing while learning."),
}
UNLISTED_PRESETS = ("env5-printed",)  # offered only while it is open


def format_preset_label(preset: str) -> str:
    """Return the plain name, with the paper's name if it has one."""
    paper_name = load_scenario(preset).name.partition(":")[0]
    return PRESET_TEXTS[preset].title + f" ({paper_name})" * (preset in PAPER_PRESETS)
