"""Descriptions of the assumptions of a fit and of a price list."""

from pricing.model.formatting import format_number
from pricing.sales_data.analysis import LogFit
from pricing.sales_data.recommendations.ladder import MAX_STEP
from pricing.sales_data.recommendations.price_list import PriceList
from pricing.sales_data.recommendations.price_test import get_period_name
from pricing.sales_data.recommendations.supply import is_supply_binding


def get_log_period_name(log_fit: LogFit) -> str:
    return get_period_name(log_fit.log.products[0])


def describe_fit_assumptions(log_fit: LogFit) -> list[str]:
    sales, sentences = log_fit.log, []
    if sales.summed_by:
        sentences.append(f"Rows are added up by {sales.summed_by}, and one without any is taken to have sold nothing.")
    if any(log.store.any() for log in sales.products):
        sentences.append(
            f"Each '{sales.mapping['store']}' has its own demand. Those that share a price are priced together."
        )
    if controls := log_fit.controls:
        sentences.append(f"The fit allows for {', '.join(controls)}.")
        sentences.append(
            f"The plan assumes: {'; '.join(f'{name}: {assumption}' for name, assumption in controls.items())}."
        )
    if borrowed_count := sum(fit.is_borrowed for fit in log_fit.fits.values()):
        sentences.append(
            f"{borrowed_count:,} of {len(sales.products):,} products borrow most of their price response "
            "from the others."
        )
    return sentences


def describe_price_list_assumptions(price_list: PriceList) -> list[str]:
    terms, sales, states = price_list.terms, price_list.log_fit.log, price_list.product_states
    counts = sorted({len(state.periods) for state in states})
    periods_left = f"{counts[0]}" + f" to {counts[-1]}" * (len(counts) > 1)
    is_horizon_assumed = not (terms.periods_left or terms.horizon) and any(
        len(log.season_names) == 1 for log in sales.products
    )
    sentences = [
        f"Selling goes on for {periods_left} {get_log_period_name(price_list.log_fit)}{'s' * (counts[-1] > 1)}."
        + " The log does not say how long, so check that." * is_horizon_assumed
    ]
    if new_count := sum(state.is_new for state in states):
        subject = (
            "The last season is over"
            if new_count == len(states)
            else f"For {new_count:,} of the products, the last season is over"
        )
        sentences.append(
            f"{subject}, so the next is priced, with the usual opening stock and the median season's demand."
        )
    if unlimited_count := sum(state.stock is None for state in states):
        subject = "Stock" if unlimited_count == len(states) else f"For {unlimited_count:,} of the products, stock"
        sentences.append(f"{subject} is no limit on the whole period, as the log has none or shows deliveries.")
    if binding_count := sum(map(is_supply_binding, sales.products)):
        sentences.append(
            f"Deliveries often sold out for {binding_count:,} of the products, and are taken to stay as they were."
        )
    sentences += _describe_objective(price_list)
    if terms.ladder is not None:
        sentences.append(
            f"Prices are the current one, or {', '.join(map(format_number, terms.ladder))}% off the full price."
        )
    elif sales.is_markdown_only and unlimited_count < len(states):
        sentences.append("Prices are those of the log's markdowns, and at most one cut deeper than a product has had.")
    else:
        sentences.append("Prices stay inside the range that the log shows.")
    if unlimited_count and terms.ladder is None and None in (terms.max_rise, terms.max_fall):
        sentences.append(
            f"Where stock is no limit, a price moves by at most {MAX_STEP:.0%} unless a price rule says otherwise."
        )
    if sales.is_markdown_only and terms.max_rise is None:
        sentences.append("Prices only fall in the log, so none is raised.")
    rules = {"largest rise": terms.max_rise, "largest cut": terms.max_fall, "changes in a season": terms.max_changes}
    if active_rules := [f"{name} {limit}" for name, limit in rules.items() if limit not in (None, "100%")]:
        sentences.append(f"Price rules: {', '.join(active_rules)}.")
    sentences.append("A gain is that of following the advice to the end, over keeping the current price.")
    sentences += ["A price changes only if that gains on at least 90% of the plausible demand curves."] * (
        not terms.targets
    )
    return [*sentences, *describe_fit_assumptions(price_list.log_fit)]


def _describe_objective(price_list: PriceList) -> list[str]:
    priced, terms = price_list.table.dropna(subset="new_price"), price_list.terms
    is_limited, has_cost, sentences = priced["stock"].notna(), priced["unit_cost"].notna(), []
    if (~is_limited & has_cost).any():
        sentences.append("Prices aim at the most profit, and none is set below the unit cost.")
    if (~is_limited & ~has_cost).any():
        sentences.append("Without a unit cost, prices aim at the most revenue. Give one with --cost to aim at profit.")
    if is_limited.any():
        salvage = f"{terms.salvage}{' of the full price' * ('%' in str(terms.salvage))}"
        value = salvage if terms.resolve_amount("salvage", 1) else "nothing"
        sentences.append(f"The cost of the stock is already spent, and a unit that is not sold is worth {value}.")
    return sentences
