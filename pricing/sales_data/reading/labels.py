"""Product, store and season labels. A header such as 'SKU' or 'Store' determines a column's role."""

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile
from pricing.tabular_io import cells

LABEL_ROLES = {"product": headers.PRODUCT, "store": headers.STORE, "season": headers.SEASON}
# With fewer products, any attribute may have one value for each.
MIN_PRODUCTS_TO_MATCH = 5


def assign_labels_by_header(survey: ColumnProfile) -> None:
    for role, pattern in LABEL_ROLES.items():
        if role in survey.mapping:
            continue
        names = pattern.select_best_matches(
            [name for name in survey.get_unassigned_columns() if _is_label_column(survey, name, pattern)]
        )
        names = [name for name in names if survey.is_filled(name)] or names
        max_count = max((survey.distinct_counts[name] for name in names), default=0)
        finest = [name for name in names if survey.distinct_counts[name] >= 0.98 * max_count]
        # Prefer the finest column: the name for a store or a season, and the code for a product.
        finest.sort(key=lambda name: (name in survey.numeric_samples, headers.has_keyword(name, "id code sku")))
        identifiers = [name for name in names if role == "product" and _is_product_code(survey, name, max_count)]
        survey.mapping[role] = (sorted(identifiers, key=lambda name: -survey.distinct_counts[name]) or finest)[:1]
    assign_name_role(survey)


def _is_product_code(survey: ColumnProfile, name: str, max_count: int) -> bool:
    """Return whether column `name` is a product code. Renamed products give a file more names than codes."""
    if headers.has_keyword(name, "name description"):
        return False
    if headers.has_keyword(name, "sku upc ean"):
        return survey.distinct_counts[name] >= 0.5 * max_count
    is_code = name in survey.numeric_samples or headers.has_keyword(name, headers.IDENTIFIER_KEYWORDS)
    return is_code and survey.distinct_counts[name] >= 0.8 * max_count


def assign_name_role(survey: ColumnProfile) -> None:
    """Assign the role name to a text column that has about one value for each product."""
    if "name" in survey.user_roles or survey.mapping.get("name"):
        return
    survey.mapping["name"] = []
    if len(survey.mapping["product"]) != 1:
        return
    (product,) = survey.mapping["product"]
    product_count, product_codes = survey.distinct_counts[product], cells.get_codes(survey.sample[product])
    names = [
        name
        for name in survey.get_unassigned_columns()
        if name not in survey.numeric_samples and name not in survey.date_columns
    ]
    for name in sorted(names, key=lambda name: not headers.has_only_keywords(name, headers.PRODUCT_NAME)):
        has_name_header = headers.has_only_keywords(name, headers.PRODUCT_NAME) and headers.PRODUCT_NAME.matches_header(
            name
        )
        min_count = 0.5 * product_count if has_name_header else max(0.8 * product_count, MIN_PRODUCTS_TO_MATCH)
        if survey.distinct_counts[name] >= min_count:
            name_counts = survey.sample[name].groupby(product_codes).nunique().drop(-1, errors="ignore")
            if name_counts.mean() <= (1.5 if has_name_header else 1.05):
                survey.mapping["name"] = [name]
                return


def _is_label_column(survey: ColumnProfile, name: str, pattern: headers.HeaderPattern) -> bool:
    is_quantity = name in survey.numeric_samples and not headers.has_only_keywords(name, pattern)
    is_row_id = survey.distinct_counts[name] > 0.9 * len(survey.cells) > 8
    is_comment = pattern.get_rank(name) != 0 and not survey.is_filled(name)
    return not (is_quantity or is_row_id or is_comment)


def read_labels(survey: ColumnProfile, role: str, table: pd.DataFrame | None = None) -> pd.Series:
    """Return the labels of `role` in `table` (default: `survey.cells`): NaN if blank, '' without a column."""
    table = survey.cells if table is None else table
    parts = [_forward_fill_labels(cells.parse_labels(table[name])) for name in survey.mapping[role]]
    if not parts:
        return pd.Series(pd.Categorical.from_codes(np.zeros(len(table), int), [""]), table.index)
    combined = parts[0]
    if role == "product" and combined.hasnans and survey.mapping["name"]:
        # A product without a SKU is identified by its name.
        combined = combined.astype(str).fillna(read_labels(survey, "name", table).astype(str)).astype("category")
    for part in parts[1:]:
        combined = (combined.astype(str) + (" / " + part.astype(str)).fillna("")).astype("category")
    return combined


def _forward_fill_labels(labels: pd.Series) -> pd.Series:
    """Forward-fill `labels` that appear only on a group's first row. Otherwise fill only between equal labels."""
    if not labels.hasnans:
        return labels
    filled = labels.ffill()
    is_first_row_only = labels.isna().mean() >= 0.5 and (labels == labels.shift()).sum() <= 0.05 * labels.notna().sum()
    return filled if is_first_row_only else filled.where(filled == labels.bfill())
