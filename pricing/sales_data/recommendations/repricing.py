"""The next price for unlimited stock. Periods are independent, so a constant price needs no DP."""

import numpy as np

from pricing.sales_data.recommendations.item import MIN_GAIN_SHARE, Decision, PricingItem, PricingOutcome

MAX_LOSS_PROBABILITY = 0.05


def reprice_item(item: PricingItem, discount: float) -> PricingOutcome:
    """Maximise the mean gain over the prices that lose on at most MAX_LOSS_PROBABILITY of the draws."""
    periods, current_index = item.state.periods, item.current_index
    rates, demands = item.sample_sales_rates(periods)
    sales_rates, factors = rates * demands.by_price, item.curve.compute_time_factors(periods) * demands.by_period
    units = sales_rates * (factors @ discount ** np.arange(len(periods)))[:, None]
    rewards = units * (item.prices - item.variable_cost)
    gains = rewards - rewards[:, current_index, None]
    mean_gains, low_gains = gains.mean(axis=0), np.quantile(gains, MAX_LOSS_PROBABILITY, axis=0, method="hazen")
    is_worthwhile = (low_gains > 0) & (mean_gains > MIN_GAIN_SHARE * abs(rewards[:, current_index].mean()))
    if item.state.price < item.variable_cost:
        is_worthwhile = item.prices >= item.variable_cost
    best_index = int(np.where(is_worthwhile, mean_gains, -np.inf).argmax()) if is_worthwhile.any() else current_index
    extra_units = (units[:, best_index] - units[:, current_index]).mean()
    break_even_cost = mean_gains[best_index] / extra_units if item.unit_cost is None and extra_units > 0 else np.nan
    planned, unchanged = (
        np.append(0, item.prices[index] * (sales_rates[:, index, None] * factors).mean(axis=0).cumsum())
        for index in (best_index, current_index)
    )
    decision = Decision(item, float(item.prices[best_index]), gains[:, best_index], break_even_cost=break_even_cost)
    return PricingOutcome([decision], planned, unchanged)
