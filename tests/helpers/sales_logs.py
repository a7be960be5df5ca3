"""Functions that parse and fit a table as a sales log file, and a reference Poisson regression."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Poisson

import pricing
from pricing.sales_data.analysis import fit_sales, read_log_sheet
from pricing.sales_data.reading.sales_log import build_sales_log
from tests.helpers.paths import ROOT

BASIC_MODEL_OPTIONS = {"form": "elasticity", "trend": "none"}


def parse_test_log(content, **reading):
    content = content if isinstance(content, str | bytes) else content.to_csv(index=False)
    reading = pricing.Reading(**reading)
    return build_sales_log(
        read_log_sheet(content.encode() if isinstance(content, str) else content, reading.sheet), reading
    )


def fit_test_log(table, reading=None, **modelling):
    return fit_sales(parse_test_log(table, **reading or {}), pricing.Modelling(**modelling))


def get_parameter_estimates(sales_fit, product=None):
    return sales_fit.curve(product).intervals().set_index("parameter")


def estimate_beta(table, product=None, **reading):
    return get_parameter_estimates(fit_test_log(table, reading, **BASIC_MODEL_OPTIONS), product)["estimate"]["beta"]


def fit_reference_glm(table, extra_terms="", units="units", price="price"):
    table = table.assign(sold=table[units], fall=-np.log(table[price]))
    return smf.glm(f"sold ~ fall {extra_terms}", table, family=Poisson()).fit(scale="X2")


def parse_strict_json(text):
    def reject_constant(constant):
        raise AssertionError(constant)

    return json.loads(text, parse_constant=reject_constant)


PUBLIC_LOGS_DIRECTORY = ROOT.parent / "shared" / "data"


needs_public_logs = pytest.mark.skipif(
    not PUBLIC_LOGS_DIRECTORY.exists(), reason="the public sales logs are not beside the project"
)


# The price effect on sales is small relative to the noise.
NOISY_LOG = pd.DataFrame(
    {"week": range(1, 13), "price": [8.0, 12.0] * 6, "units": [10, 50, 70, 9, 25, 25, 55, 12, 40, 10, 15, 22]}
)
