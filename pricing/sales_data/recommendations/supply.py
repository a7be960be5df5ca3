"""Sales under recurring deliveries, which are assumed to continue as in the log."""

import numpy as np
from scipy.special import ndtr

from pricing.sales_data.fitting.curves import FittedCurve
from pricing.sales_data.reading.sales_log import ProductLog
from pricing.utils.arrays import FloatArray

RECENT_PERIODS, QUANTILE_COUNT = 52, 10
MIN_BINDING_SHARE = 0.1  # the share of recent periods that sold out


def is_supply_binding(log: ProductLog) -> bool:
    return log.is_restocked and bool(log.sold_out[_select_recent_rows(log)].mean() >= MIN_BINDING_SHARE)


def compute_fill_rates(
    curve: FittedCurve, price: float, relative_demands: FloatArray, current_index: int
) -> FloatArray:
    """Return the share of demand that supply meets, shaped like `relative_demands` [D, P].

    Those are multiples of the fitted demand at the current `price`, which is in column `current_index`.
    """
    product, log = curve.product, curve.product.log
    rows = _select_recent_rows(log) & np.isfinite(log.stock)
    if not (log.is_restocked and rows.any()):
        return np.ones(relative_demands.shape)
    records = product.fit.records
    fitted_responses = np.maximum(curve.compute_response(np.append(log.price, price)), 1e-12)
    means = product.design.unit_scale * records.count * product.fit.predict_rates(records)
    means = np.maximum(means * fitted_responses[-1] / fitted_responses[:-1], 1e-9)[rows]
    supplies = np.quantile(log.stock[rows] / means, (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT)
    demands = np.maximum(relative_demands, 1e-9)
    # The normal loss function gives the expected demand beyond each supply.
    stds = np.sqrt(product.dispersion * demands / means.mean())[..., None]
    z_scores = (supplies - demands[..., None]) / stds
    lost_sales = stds * (np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi) - z_scores * ndtr(-z_scores))
    sales = np.clip(demands - lost_sales.mean(axis=-1), 0, None)
    if is_supply_binding(log):
        # Stock that carries over is sold only once, so no price sells more than was delivered on average.
        sales = np.minimum(sales, np.maximum(log.units[rows].sum() / means.sum(), sales[:, current_index, None]))
    return sales / demands


def _select_recent_rows(log: ProductLog) -> np.ndarray:
    return (log.season == log.season[-1]) & (log.period > log.period[-1] - RECENT_PERIODS)
