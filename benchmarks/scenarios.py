"""Build the scenarios and log files, other than the presets, that the benchmarks share."""

from pathlib import Path

from benchmarks.sales_logs import generate_markdown_catalogue
from pricing.model.files import load_scenario, scenario_from_dict, scenario_to_dict
from pricing.model.scenario import Scenario
from pricing.sales_data.example import WEEKS, generate_example_log


def _build_targets(revenue_by_period: dict[int, float], penalty: float) -> list[dict[str, float]]:
    return [{"period": period, "revenue": revenue, "penalty": penalty} for period, revenue in revenue_by_period.items()]


def _build_typology(
    units: int, min_price: float, max_price: float, price_count: int, **demand: object
) -> dict[str, object]:
    return {"inventory": units, "prices": {"min": min_price, "max": max_price, "count": price_count}, "demand": demand}


def build_rescaled_preset(preset: str) -> Scenario:
    """Return `preset` with its prices and targets multiplied by 200, and demand rescaled to match."""
    fields = scenario_to_dict(load_scenario(preset))
    for typology in fields["typology"]:
        typology["prices"]["min"] *= 200
        typology["prices"]["max"] *= 200
        typology["demand"]["beta"] /= 200
    for target in fields.get("target", []):
        target["revenue"] *= 200
    return scenario_from_dict(fields)


def build_long_horizon_scenario(horizon: int = 30, units: int = 24) -> Scenario:
    typology = _build_typology(units, 0.5, 2.0, 16, kind="linear", alpha=2.0, beta=1.0, growth=1.0)
    targets = _build_targets({horizon * 2 // 3: 0.85 * units}, 2.0)
    return scenario_from_dict({"horizon": horizon, "typology": [typology], "target": targets})


def build_large_stock_scenario(units: int = 500, typologies: int = 1, horizon: int = 90) -> Scenario:
    rate = 2.4 * units / horizon
    typology = _build_typology(units, 60, 160, 41, kind="linear", alpha=rate, beta=rate / 180, growth=0.5)
    return scenario_from_dict({"horizon": horizon, "typology": [typology] * typologies})


def build_flight_scenario() -> Scenario:
    """Return 300 seats over 60 days, with three binding targets."""
    cabin = _build_typology(300, 79.99, 251.99, 30, kind="linear", alpha=10, beta=0.037, growth=0.5)
    targets = _build_targets({20: 15_000, 40: 31_000, 55: 43_000}, 2.0)
    return scenario_from_dict({"horizon": 60, "typology": [cabin], "target": targets})


def build_apartment_scenario() -> Scenario:
    """Return two typologies of 60 flats over 24 months, with a target each quarter."""
    small = _build_typology(60, 99.99, 249.99, 16, kind="linear", alpha=5.5, beta=0.02, growth=0.5)
    large = _build_typology(60, 179.99, 399.99, 16, kind="exponential", alpha=14, beta=0.0065, growth=0.3)
    targets = _build_targets({3 * quarter: 3200 * quarter for quarter in range(1, 9)}, 1.0)
    return scenario_from_dict({"horizon": 24, "typology": [small, large], "target": targets})


def build_rising_price_scenario(stock: int = 6) -> Scenario:
    """Return Env 2 with prices that rise by at most 0.2 and never fall, and a target of 1 per unit."""
    fields = scenario_to_dict(load_scenario("env2"))
    for typology in fields["typology"]:
        typology |= {"inventory": stock, "price_rules": {"max_fall": 0, "max_rise": 0.2}}
    fields["target"][0]["revenue"] = 2 * stock
    return scenario_from_dict(fields)


def build_heterogeneous_scenario() -> Scenario:
    """Return four typologies with Env 2's prices that differ in stock, demand level and demand form."""
    demands = [
        {"kind": "linear", "alpha": 1.7, "beta": 0.8},
        {"kind": "linear", "alpha": 2.4, "beta": 1.1, "growth": 1.0},
        {"kind": "exponential", "alpha": 4.0, "beta": 1.3},
        {"kind": "elasticity", "alpha": 0.9, "beta": 1.6, "growth": 0.5},
    ]
    typologies = [
        _build_typology(units, 0.5, 2.0, 16, **demand) for units, demand in zip((4, 7, 5, 8), demands, strict=True)
    ]
    return scenario_from_dict({"horizon": 10, "typology": typologies, "target": _build_targets({7: 24}, 4.0)})


def build_resort_scenario(units: int) -> Scenario:
    """Return `units` rooms over 14 days with one target: the input of the function and command timings."""
    room = _build_typology(units, 70, 150, 17, kind="exponential", alpha=0.9 * units, beta=0.022, growth=0.4)
    return scenario_from_dict({"horizon": 14, "typology": [room], "target": _build_targets({9: 66 * units}, 1.5)})


def write_sales_log(directory: Path, row_count: int) -> Path:
    path = directory / f"{row_count}.csv"
    generate_example_log(row_count // WEEKS + 1, seed=1).head(row_count).to_csv(path, index=False)
    return path


def write_catalogue_log(directory: Path, product_count: int = 200) -> Path:
    path = directory / f"{product_count} products.csv"
    generate_markdown_catalogue(1, product_count)[0].to_csv(path, index=False)
    return path


INVENTORY_SIZES, LOG_ROW_COUNTS = (4, 40, 400), (1000, 100_000, 1_000_000)
