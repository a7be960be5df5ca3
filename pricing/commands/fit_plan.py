"""The part of `pricing fit` that plans one season and prices its current state."""

import re
from argparse import Namespace
from itertools import pairwise
from typing import Any

from pricing.commands.outputs import OutputFiles, format_policy_table
from pricing.dp.solve import check_solvable, solve_mdp
from pricing.model.files import scenario_to_dict, to_toml
from pricing.model.scenario import MAX_TYPOLOGIES
from pricing.sales_data.analysis import LogFit
from pricing.sales_data.fitting.curves import FittedCurve
from pricing.sales_data.recommendations.gain import expected_gain
from pricing.sales_data.recommendations.lots import count_lots
from pricing.sales_data.recommendations.scenarios import (
    Offer,
    build_scenario,
    get_default_horizon,
    get_default_inventory,
    usual_lot,
)
from pricing.sales_data.recommendations.terms import parse_money
from pricing.sales_data.recommendations.today import get_planned_price, price_today
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
from pricing.views.policy_table import select_revenue_step

MEDIAN = "median"


def _parse_numbers(flag: str, text: str, *types: type) -> list[Any]:
    try:
        return [number_type(part) for number_type, part in zip(types, text.split(":"), strict=True)]
    except ValueError:
        raise InputError(f"{flag}: '{text}' should be {len(types)} numbers with colons between them.") from None


def _parse_observed_sales(args: Namespace) -> list[tuple[float, float]]:
    return [
        (price, units)
        for price, units in (_parse_numbers("--so-far", pair, float, float) for pair in args.so_far or ())
    ]


def parse_targets(args: Namespace) -> list[dict[str, Any]]:
    parsed_targets = (
        _parse_numbers("--target", text, int, *[float] * (3 if text.count(":") > 2 else 2))
        for text in args.target or ()
    )
    return [dict(zip(("period", "revenue", "penalty", "fee"), numbers, strict=False)) for numbers in parsed_targets]


def get_per_product_values(args: Namespace, flag: str, product_count: int) -> list[Any]:
    values: list[Any] = getattr(args, flag) or []
    if values and len(values) != product_count:
        raise InputError(
            f"--{flag.replace('_', '-')}: give one number for each of the {product_count} products, not {len(values)}, "
            "or use --only."
        )
    return values


def select_curves(args: Namespace, log_fit: LogFit, names: list[str], for_plan: bool) -> list[FittedCurve]:
    observed_sales = _parse_observed_sales(args)
    if len(names) > 1 and (observed_sales or args.prices or args.hidden_level):
        raise InputError("--so-far, --prices and --hidden-level describe one product. Pick it with --only.")
    first_product = log_fit.curve(names[0]).product
    # A table indexed by stock assumes a known level. A --today state without revenue cannot update the posterior.
    is_level_known = args.level or observed_sales or args.table or re.search(r":0*\.?0*$", args.today or "")
    if args.hidden_level or (for_plan and len(names) == 1 and first_product.level_distribution and not is_level_known):
        # A plan with a latent level conditions on the observed sales itself.
        return [log_fit.curve(names[0], args.level, hidden=True)]
    season = None if args.level == MEDIAN and MEDIAN not in first_product.log.season_names else args.level
    return [log_fit.curve(name, season, observed_sales) for name in names]


def _build_offers(args: Namespace, curves: list[FittedCurve], horizon: int, last_prices: list[float]) -> list[Offer]:
    stocks = get_per_product_values(args, "inventory", len(curves)) or [
        get_default_inventory(curve, horizon) for curve in curves
    ]
    openings = get_per_product_values(args, "opening", len(curves))
    prices: Any = args.prices and tuple(_parse_numbers("--prices", args.prices, float, float, int))
    offers = []
    for k, curve in enumerate(curves):
        salvage, max_rise, max_fall, cost = (
            parse_money(name, getattr(args, name), curve.product.log.prices[-1])
            for name in ("salvage", "max_rise", "max_fall", "cost_amount")
        )
        price_rules = {"max_rise": max_rise, "max_fall": max_fall, "max_changes": args.max_changes}
        last_price = (
            last_prices[k] if last_prices and any(limit is not None for limit in price_rules.values()) else None
        )
        offers.append(
            Offer(
                curve,
                stocks[k],
                salvage or 0.0,
                prices,
                price_rules | {"opening": openings[k] if openings else None},
                last_price,
                cost,
            )
        )
    return offers


def build_plan(args: Namespace, curves: list[FittedCurve], outputs: OutputFiles) -> dict[str, Any]:
    if len(curves) > MAX_TYPOLOGIES:
        raise InputError(f"One plan holds {MAX_TYPOLOGIES} products. Pick some with --only, or ask for --price-list.")
    observed_sales = _parse_observed_sales(args)
    past_prices = [price for price, _ in observed_sales]
    last_price = get_per_product_values(args, "last_price", len(curves)) or past_prices[-1:]
    changes_left = get_per_product_values(args, "changes_left", len(curves))
    if not changes_left and observed_sales and args.max_changes is not None:
        changes_left = [
            max(args.max_changes - sum(previous != current for previous, current in pairwise(past_prices)), 0)
        ]
    horizon = max(map(get_default_horizon, curves)) if args.horizon is None else args.horizon
    offers = _build_offers(args, curves, horizon, last_price)
    lot = usual_lot(offers)
    scenario = build_scenario(
        offers, horizon, parse_targets(args), 1.0 if args.discount is None else args.discount, lot
    )
    units_sold = sum(units for _, units in observed_sales)
    past_revenue = sum(price * units for price, units in observed_sales)
    default_state: list[Any] = [
        len(observed_sales) + 1,
        *(max(offer.inventory - units_sold, 0) for offer in offers),
        past_revenue,
    ]
    period, *stock, revenue = (
        _parse_numbers("--today", args.today, int, *[float] * (len(curves) + 1)) if args.today else default_state
    )
    if period == 1 and (args.last_price or args.changes_left):
        raise InputError(
            "--last-price and --changes-left describe a later period than the first. Give it with --today."
        )
    if args.table:
        select_revenue_step(
            scenario, by_typology=not (scenario.dynamics.binding_targets or scenario.world.has_latent_level)
        )
    check_solvable(scenario.world, INTERACTIVE_BUDGET)  # the gain is computed with this budget
    current_state = (
        period,
        [count_lots(units, lot) for units in stock],
        revenue / lot,
        last_price or None,
        changes_left or None,
    )
    policy = solve_mdp(scenario.world).policy if args.table else None
    try:
        optimal_prices = (
            get_planned_price(scenario, policy, *current_state) if policy else price_today(scenario, *current_state)
        ).tolist()
    except InputError as error:
        raise InputError(re.sub(r"^(last|changes)_", r"--\1-", str(error))) from None
    if args.save:
        outputs.write("save", to_toml(scenario).encode())
    if policy:
        outputs.write("table", format_policy_table(scenario, policy, lot))
    today = {
        "period": period,
        "stock": [int(units) if units % 1 == 0 else units for units in stock],
        "prices": [price if units else None for price, units in zip(optimal_prices, stock, strict=True)],
    }
    gain = expected_gain(scenario, curves).scale_to_units(lot)
    return {"scenario": scenario_to_dict(scenario), "lot": lot, "today": today, "gain": gain._asdict()}
