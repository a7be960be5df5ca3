"""The paper's equation (1): an ordinary least squares regression of sales, which ignores censoring."""

import numpy as np

from pricing.estimation.records import Records
from pricing.utils.arrays import FloatArray


def regress_sales(records: Records, quadratic: bool) -> FloatArray:
    """Return rates [time, price] regressed on 1, p, t/T and p t/T (and p^2 and t^2 if `quadratic`), clipped at 0."""
    time, price = np.meshgrid(records.times, records.prices / (records.prices[-1] or 1), indexing="ij")
    design = np.stack([np.ones_like(price), price, time, price * time, *([price**2, time**2] * quadratic)], axis=-1)
    sqrt_weights = np.sqrt(records.count)
    coefficients = np.linalg.lstsq(
        design[records.time, records.price] * sqrt_weights[:, None], records.sales * sqrt_weights
    )[0]
    return np.maximum(design @ coefficients, 0)
