"""The reason that a price list gives for each decision."""

import numpy as np

from pricing.model.formatting import format_fixed
from pricing.sales_data.fitting.product import describe_confounding
from pricing.sales_data.recommendations.item import Decision
from pricing.sales_data.recommendations.supply import is_supply_binding

MIN_SELL_OUT_SHARE = 0.95


def format_reason(decision: Decision) -> str:
    item, price = decision.item, decision.price
    product, state = item.curve.product, item.state
    is_below_cost = price < (item.unit_cost or 0)
    flags = {
        "below cost, which is already spent": is_below_cost and state.stock is not None,
        "below cost": is_below_cost and state.stock is None,
        "new season": state.is_new,
        f"last seen {state.last_seen}": bool(state.last_seen),
        "price response borrowed": product.is_borrowed,
        "beyond the observed prices": price != state.price and not product.log.is_in_price_range(price),
    }
    explanation = _explain_unchanged_price(decision) if price == state.price else _explain_change(decision)
    return "; ".join([explanation, *(flag for flag, applies in flags.items() if applies)])


def _explain_unchanged_price(decision: Decision) -> str:
    item, product = decision.item, decision.item.curve.product
    if product.rejection_reason:
        return f"Keep: {product.rejection_reason}"
    if product.is_weak and product.structure.confounder and not decision.gains.any():
        return f"Keep: {describe_confounding(product.structure)}"
    if not product.supports_price_change:
        return "Keep: the log shows no clear price effect"
    if decision.sell_through_unchanged >= MIN_SELL_OUT_SHARE:
        return "Keep: on course to sell out"
    if item.is_blocked:
        return "Keep: the price rules allow no step down to the next price"
    if decision.gains.mean() > 0:
        return "Keep for now: a change may pay later"
    if item.state.stock is None and is_supply_binding(product.log):
        return "Keep: deliveries often sell out, so a cut would sell no more"
    return "Keep: no allowed price clearly earns more"


def _explain_change(decision: Decision) -> str:
    item, sells_out = decision.item, decision.sell_through_unchanged >= MIN_SELL_OUT_SHARE
    state, is_cut = item.state, decision.price < item.state.price
    if decision.gains.mean() <= 0:
        return f"{'Cut' if is_cut else 'Raise'}: it brings in revenue toward the target"
    if not is_cut:
        if state.price < item.variable_cost:
            return "Raise: each sale loses money at the current price"
        if state.stock is None and is_supply_binding(item.curve.product.log):
            return "Raise: deliveries often sell out"
        return "Raise: it would sell out too soon" if sells_out else "Raise: the higher price outweighs the lost sales"
    if np.isfinite(decision.break_even_cost):
        return (
            f"Cut: it maximises revenue, and loses profit if a unit costs over "
            f"{format_fixed(decision.break_even_cost, 2)}"
        )
    if state.stock is None or sells_out:
        return "Cut: the extra sales pay for it"
    return f"Cut: only {decision.sell_through_unchanged:.0%} would sell at the current price"
