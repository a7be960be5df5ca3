"""Parsing of realistic sales exports. Each file in `exports/` is synthetic and covers one irregularity."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pricing
from benchmarks import sales_logs
from tests.helpers.paths import TESTS_DIRECTORY
from tests.helpers.sales_logs import (
    BASIC_MODEL_OPTIONS,
    estimate_beta,
    fit_reference_glm,
    fit_test_log,
    parse_strict_json,
    parse_test_log,
)

EXPORTS_DIRECTORY = TESTS_DIRECTORY / "exports"
DEFAULT_FIT_FLAGS = "--form", "elasticity", "--trend", "none", "--json"


def run_fit_command(cli, name, *flags):
    status, output, errors = cli("fit", EXPORTS_DIRECTORY / name, *flags or DEFAULT_FIT_FLAGS)
    assert status == 0, errors
    return parse_strict_json(output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "betas", "period_count", "skip_reason"),
    [
        ("order_lines.csv", [6.14], 20, ""),
        ("order_lines_created_at.csv", [6.14], 20, ""),
        ("order_lines_daily.csv", [6.14], 20, ""),
        ("order_lines_returns.csv", [6.14], 20, "a return, as in row 139"),
        ("one_row_per_booking.csv", [4.29], 20, ""),
        ("unused_label.csv", [2.87, 2.62], 30, ""),
        ("products_by_description.csv", [0.8, 1.49, 1.99], 52, ""),
        ("promo_flag.csv", [0.52], 60, ""),
        ("lag_price.csv", [2.22], 41, ""),
        ("sales_is_money.csv", [2.37], 30, ""),
        ("correct_units.csv", [1.51], 180, ""),
        ("fractional_units.csv", [1.47], 30, ""),
        ("float_noise_units.csv", [1.49], 30, ""),
        ("accent_two_ways.csv", [1.5], 14, ""),
        ("total_row.csv", [1.54], 180, "a total"),
        ("one_mistyped_cell.csv", [1.55], 179, "as in row 12"),
    ],
)
def test_export_elasticities_match_reference_regression(cli, name, betas, period_count, skip_reason):
    summary = run_fit_command(cli, name)
    assert [product["parameters"]["beta"]["estimate"] for product in summary["products"]] == pytest.approx(
        betas, abs=0.006
    )
    assert summary["periods"] == period_count and skip_reason in " ".join(summary["rows_skipped"])
    assert summary["rows_read"] - summary["rows_used"] == bool(skip_reason)


def test_week_numbers_are_ordered_across_year_boundary():
    (product,) = parse_test_log((EXPORTS_DIRECTORY / "weeks_over_new_year.csv").read_bytes()).products
    assert product.period_count == 12 and (np.diff(product.stock)[np.diff(product.season) == 0] <= 0).all()
    table = pd.read_csv(EXPORTS_DIRECTORY / "year_and_week.csv")
    (product,) = parse_test_log(table.sample(frac=1, random_state=0)).products
    assert product.units.tolist() == table["Units"].tolist() and product.period.tolist() == list(range(1, 27))


def test_promotion_effect_is_not_attributed_to_price(cli):
    summary = run_fit_command(cli, "promo_flag.csv", *DEFAULT_FIT_FLAGS, "--horizon", 8)
    assert summary["plan"]["today"]["prices"] == [11] and "promo: none" in " ".join(summary["plan"]["assumptions"])


def test_high_volume_log_gets_wide_interval_and_plan_in_lots(cli, tmp_path):
    summary = run_fit_command(
        cli,
        "millions_of_units.csv",
        *DEFAULT_FIT_FLAGS,
        "--horizon",
        3,
        "--inventory",
        5e7,
        "--table",
        tmp_path / "t.csv",
    )
    interval, plan, table = (
        summary["products"][0]["parameters"]["beta"],
        summary["plan"],
        pd.read_csv(tmp_path / "t.csv"),
    )
    assert (interval["low"], interval["high"]) == pytest.approx((1.26, 1.68), abs=0.025)
    assert plan["scenario"]["typology"][0]["inventory"] * plan["lot"] == table["stock"].max() == 5e7
    assert table.query("period == 1")["price"].iloc[-1] == plan["today"]["prices"][0]
    assert plan["gain"]["fixed_reward"] == pytest.approx(5e7 * plan["gain"]["fixed_prices"][0], rel=0.05)


def test_near_constant_price_gets_no_recommendation(cli):
    status, _, errors = cli("fit", EXPORTS_DIRECTORY / "tiny_price_change.csv", "--horizon", 6, "--json")
    assert status == 2 and "hardly varied" in errors


def test_recurring_demand_peak_is_included_in_plan(cli):
    summary = run_fit_command(cli, "two_week_peak.csv", "--json", "--level", "median", "--horizon", 12)
    seasonal_factors = np.array(summary["plan"]["scenario"]["typology"][0]["demand"]["season"])
    assert summary["products"][0]["dispersion"] < 1.1
    assert seasonal_factors / seasonal_factors[7] == pytest.approx([1] * 8 + [10, 10, 1, 1], rel=0.15)


def simulate_transactions(seed=0, rate=2.0, days=300):
    """Return a table with one row per transaction, and the table of its daily totals."""
    rng = np.random.default_rng(seed)
    price = rng.choice([8.0, 10, 12], days // 15).repeat(15)
    daily_sales = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=days), "price": price})
    daily_sales["units"] = rng.poisson(rate * (price / 10) ** -3)
    daily_sales.loc[[0, days - 1], "units"] = 1
    transactions = (
        daily_sales.loc[daily_sales.index.repeat(daily_sales["units"])].assign(units=1).reset_index(drop=True)
    )
    return transactions.assign(
        date=transactions["date"] + pd.to_timedelta(rng.integers(8 * 60, 20 * 60, len(transactions)), "min")
    ), daily_sales


ORDER_LINES, DAILY_SALES = simulate_transactions()
TRANSACTION_VARIANTS = {
    "times of day": lambda: ORDER_LINES,
    "in any order": lambda: ORDER_LINES.sample(frac=1, random_state=0),
    "dates alone": lambda: ORDER_LINES.assign(date=ORDER_LINES["date"].dt.date),
    "no quantity": lambda: ORDER_LINES.drop(columns="units"),
    "an amount alone": lambda: ORDER_LINES.drop(columns="units").rename(columns={"price": "Amount"}),
    "a late hour in another zone": lambda: ORDER_LINES.assign(
        date=ORDER_LINES["date"].dt.strftime("%Y-%m-%d 23:%M:00 -0500")
    ),
    "American": lambda: ORDER_LINES.assign(date=ORDER_LINES["date"].dt.strftime("%m/%d/%Y %I:%M %p")),
    "seconds since 1970": lambda: ORDER_LINES.assign(date=ORDER_LINES["date"].astype("datetime64[s]").astype(int)),
    "a shipping date too": lambda: ORDER_LINES.assign(**{"ship date": ORDER_LINES["date"] + pd.Timedelta(days=9)}),
    "cancelled orders": lambda: pd.concat(
        [ORDER_LINES.assign(status="paid"), ORDER_LINES.head(90).assign(status="Cancelled")]
    ),
    "lost deals": lambda: pd.concat(
        [ORDER_LINES.assign(stage="Closed Won"), ORDER_LINES.head(90).assign(stage="Closed Lost")]
    ),
    "a flag for cancellations": lambda: pd.concat(
        [ORDER_LINES.assign(is_cancelled=0), ORDER_LINES.head(90).assign(is_cancelled=1)]
    ),
    "returns by their type": lambda: pd.concat(
        [ORDER_LINES.assign(type="Sale"), ORDER_LINES.head(90).assign(type="Return")]
    ),
    "returns in German": lambda: pd.concat(
        [ORDER_LINES.assign(Art="Verkauf"), ORDER_LINES.head(90).assign(Art="Retoure")]
    ),
    "returns by the sign of their total": lambda: pd.concat(
        [ORDER_LINES.assign(Bedrag=ORDER_LINES["price"]), ORDER_LINES.head(90).eval("Bedrag = -price")]
    ),
    "overlapping exports": lambda: pd.concat([ORDER_LINES, ORDER_LINES[ORDER_LINES["date"].dt.month == 3]]),
    "an offer's price": lambda: ORDER_LINES.assign(
        price=12, special=ORDER_LINES["price"].where(ORDER_LINES["price"] < 12)
    ),
    "money off": lambda: ORDER_LINES.assign(price=12, discount=(12 - ORDER_LINES["price"]).map("${:.2f}".format)),
    "days without their zeros": lambda: DAILY_SALES.query("units > 0"),
    "zeros without a price": lambda: DAILY_SALES.assign(price=DAILY_SALES["price"].where(DAILY_SALES["units"] > 0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", TRANSACTION_VARIANTS)
def test_transactions_are_aggregated_including_zero_sales_days(variant):
    log = parse_test_log(TRANSACTION_VARIANTS[variant]())
    assert log.period_count == 300 and log.products[0].units.tolist() == DAILY_SALES["units"].tolist()
    assert (log.products[0].price == DAILY_SALES["price"]).mean() > 0.98


@pytest.mark.parametrize("header", ["price", "Ext Price", "Discount Amount"])
def test_line_total_is_divided_by_quantity(header):
    lines = ORDER_LINES.assign(units=np.resize([1, 2, 5, 1, 3], len(ORDER_LINES)))
    if header == "Discount Amount":
        line_totals = lines.assign(**{header: (12 - lines["price"]) * lines["units"]}, price=12)
    else:
        line_totals = lines.eval("price = price * units").rename(columns={"price": header})
    assert parse_test_log(line_totals).products[0].price.tolist() == parse_test_log(lines).products[0].price.tolist()


def test_per_unit_discount_is_not_divided_by_quantity():
    daily_sales = DAILY_SALES.eval("units = 20 * units + 30").assign(
        price=12, discount=(12 - DAILY_SALES["price"]).map("${:.2f}".format)
    )
    assert parse_test_log(daily_sales).products[0].price.tolist() == DAILY_SALES["price"].tolist()


def test_closing_stock_handles_reversed_rows_and_missing_value():
    lines = ORDER_LINES.assign(
        date=ORDER_LINES["date"].dt.date, stock=len(ORDER_LINES) + 59 - np.arange(len(ORDER_LINES))
    )
    daily_sales = DAILY_SALES.assign(stock=2000.0 - DAILY_SALES["units"].cumsum())
    for table, expected_stock in (
        (lines[::-1], 60),
        (daily_sales.assign(stock=daily_sales["stock"][:-1]), daily_sales["stock"].iloc[-1]),
    ):
        assert pricing.price_list(fit_test_log(table, {"stock_is": "after"})).table["stock"].tolist() == [
            expected_stock
        ]


def test_markdown_detection_tolerates_noisy_revenue():
    list_prices, noise = np.repeat([100, 85, 70], 6), np.random.default_rng(0).uniform(0.97, 1, 18)
    for prices, is_markdown_only in (
        (list_prices, True),
        (np.roll(list_prices, 3), False),
        (np.linspace(50, 70, 18), False),
    ):
        assert (
            parse_test_log(
                pd.DataFrame({"week": range(18), "units": 30, "revenue": 30 * prices * noise})
            ).is_markdown_only
            == is_markdown_only
        )


def test_weekly_and_monthly_aggregation_handles_partial_periods():
    for table in (ORDER_LINES, DAILY_SALES):
        weekly, monthly = (parse_test_log(table, sum_by=frequency).products[0] for frequency in ("week", "month"))
        assert weekly.units.tolist() == DAILY_SALES.resample("W", on="date")["units"].sum().tolist()
        assert weekly.exposure[-2:] == pytest.approx([1, 6 / 7]) and monthly.period.tolist() == list(range(1, 11))


def test_column_that_predicts_price_is_mapped_to_product():
    large_cup_lines = simulate_transactions(1)[0].eval("price = price * 2").assign(cup="large")
    lines = pd.concat([ORDER_LINES.assign(cup="small"), large_cup_lines])
    log = parse_test_log(lines.assign(paid_by=np.resize(["card", "cash", "card"], len(lines))))
    assert parse_test_log(lines.replace({"small": 250, "large": 500})).mapping["product"] == "cup"
    assert log.mapping["product"] == "cup" and log.products[1].units.tolist() == DAILY_SALES["units"].tolist()


def test_quantity_discount_is_not_estimated_as_price_effect():
    rng, date = np.random.default_rng(0), pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) ** 1.01 * 9, "h")
    units = rng.choice([1, 2, 24], 900)
    lines = pd.DataFrame({"date": date, "units": units, "price": np.where(units > 10, 8.0, 10.0)})
    assert fit_reference_glm(lines.resample("D", on="date").agg({"units": "sum", "price": "median"})).params["fall"] > 5
    try:
        assert fit_test_log(lines).curve().product.is_weak
    except pricing.InputError as error:
        assert "no price can be recommended" in str(error)


def test_product_and_store_columns_are_inferred_from_unique_keys():
    log = sales_logs.generate_multi_store_log(0).drop(columns="promo")
    combined = pd.concat([log.assign(kind="plain"), log.assign(kind="organic", price=2 * log["price"])])
    parsed_log = parse_test_log(
        combined.rename(columns={"store": "region"}).assign(visitors=np.arange(len(combined)) % 97)
    )
    assert (parsed_log.mapping["product"], parsed_log.mapping["store"]) == ("kind", "region")
    assert estimate_beta(combined, "organic") == pytest.approx(
        fit_reference_glm(log, "+ C(store)").params["fall"], abs=0.002
    )


def serialize_workbook(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


SHEET_ROWS = [
    ("item", "week", "price", "units"),
    *(("Tee", week, 5 + week % 2, 20 - 5 * (week % 2)) for week in range(1, 9)),
]


def test_skipped_sheets_are_reported_and_hidden_sheets_are_ignored():
    content = (EXPORTS_DIRECTORY / "a_sheet_a_year.xlsx").read_bytes()
    assert [parse_test_log(content, sheet=name).rows_used for name in (None, "2023", "2024")] == [565, 365, 200]
    assert fit_test_log(content, **BASIC_MODEL_OPTIONS).controls == {"Sheet": "2024"}
    assert parse_test_log(serialize_workbook(build_workbook(Sales=SHEET_ROWS, Copy=SHEET_ROWS))).rows_used == 8
    workbook = build_workbook(Old=SHEET_ROWS, Sales=SHEET_ROWS[:7], Notes=[("by", "me")])
    workbook["Old"].sheet_state = "hidden"
    log = parse_test_log(serialize_workbook(workbook))
    assert log.rows_used == 6 and log.notes == ["The sheet 'Notes' is not read. Choose it with --sheet."]
    with pytest.raises(pricing.InputError, match="'Sales' and 'Web' hold different tables"):
        parse_test_log(
            serialize_workbook(build_workbook(Sales=SHEET_ROWS, Web=[("date", "price", "qty"), ("2024-01-01", 1, 2)]))
        )


def test_excel_error_cell_is_not_forward_filled():
    with pytest.raises(pricing.InputError, match="Column 'item', row 4: '#N/A'"):
        parse_test_log(serialize_workbook(build_workbook(Sales=[*SHEET_ROWS[:3], ("#N/A", 3, 5, 9), *SHEET_ROWS[4:]])))


def test_only_non_empty_cells_count_toward_size_limits():
    workbook = build_workbook(Sales=SHEET_ROWS)
    workbook["Sales"]["XFD900000"].number_format = "0.00"
    assert b"XFD900000" in zipfile.ZipFile(io.BytesIO(serialize_workbook(workbook))).read("xl/worksheets/sheet2.xml")
    assert parse_test_log(serialize_workbook(workbook)).rows_used == 8
    workbook["Sales"]["XFD900000"] = 1
    with pytest.raises(pricing.InputError, match="The limits are"):
        parse_test_log(serialize_workbook(workbook))


@pytest.mark.parametrize("name", ["Tee™", "Éclair €80", "Ñ"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_non_ascii_product_names_are_decoded(name, encoding):
    assert parse_test_log(f"item,price,units\n{name},1,2\n".encode(encoding)).products[0].name == name


@pytest.mark.slow
def test_large_export_matches_its_daily_totals():
    lines = sales_logs.generate_order_lines(0, 120_000, products=6, days=200)
    log = parse_test_log(lines)
    daily_totals = lines.groupby(["SKU", lines["Created at"].dt.date])["Quantity"].sum()
    assert np.concatenate([product.units for product in log.products]).tolist() == daily_totals.tolist()


def load_export(name):
    return pd.read_csv(EXPORTS_DIRECTORY / f"{name}.csv")


def get_closing_stocks(log):
    return {product.name: product.stock[-1] - product.units[-1] for product in log.products}


CATALOGUE = load_export("catalogue")
CLOSING_STOCKS = CATALOGUE.groupby("SKU")["Stock on hand"].last().to_dict()


def test_sku_identifies_product_with_name_cost_and_full_price():
    table = CATALOGUE.replace({"Wool Shirt": "Linen Shirt"}).assign(Notes="", Currency="EUR")
    log = parse_test_log(table)
    expected = table.groupby("SKU", as_index=False)[["Product name", "Unit cost", "Full price"]].last()
    actual = [[product.name, product.description, product.unit_cost, product.full_price] for product in log.products]
    assert actual == expected.to_numpy().tolist()
    assert list(log.column_roles) == list(table)
    assert list(log.column_roles.values()) == [
        *("period", "product", "name", "full_price", "price", "cost", "units", "stock"),
        *("unused: is empty", "unused: never varies within a product, store and season"),
    ]
    without_sku = parse_test_log(table.assign(SKU=table["SKU"].mask(table["Product name"] == "Silk Coat")))
    assert len(without_sku.products) == 60 and without_sku.products[-1].name == "Silk Coat"


def test_latest_unit_cost_is_used_and_unknown_header_is_reported():
    table = load_export("unit_cost")
    table["Unit cost"] += 1.5 * (table["Week"] > "2026-06")
    totals = table.eval("COGS = `Unit cost` * Units").drop(columns="Unit cost")
    assert [product.unit_cost for product in parse_test_log(totals[::-1]).products] == [16.5, 29.5, 55.5]
    unknown = table.rename(columns={"Unit cost": "Inkoop"})
    log = parse_test_log(unknown)
    assert log.products[0].unit_cost is None and "--cost" in log.column_roles["Inkoop"] and "'Inkoop'" in log.notes[0]
    assert parse_test_log(unknown, columns={"cost": "Inkoop"}).products[0].unit_cost == 16.5
    assert parse_test_log(table.rename(columns={"Unit cost": "Shipping cost"})).mapping["cost"] is None


def test_product_with_all_rows_filtered_is_reported():
    table = load_export("unit_cost")
    log = parse_test_log(table.assign(Status=np.where(table["Product"] == "Rug", "Cancelled", "Paid")))
    assert log.notes == ["No row is left of 'Rug': column 'Status' says that it is no sale."]


def test_draft_beer_and_return_fares_are_not_filtered_as_statuses():
    assert [product.name for product in parse_test_log(load_export("draft_beer")).products] == [
        "Cider",
        "Lager",
        "Stout",
    ]
    return_fares = ORDER_LINES[::4].eval("price = 1.8 * price").assign(**{"Fare type": "Return"})
    log = parse_test_log(pd.concat([ORDER_LINES.assign(**{"Fare type": "Single"}), return_fares]))
    assert {product.name: product.units.sum() for product in log.products} == {
        "Return": len(return_fares),
        "Single": len(ORDER_LINES),
    }


def test_negative_quantities_under_unknown_header_raise_input_error():
    lines = pd.concat([ORDER_LINES, ORDER_LINES.head(40).assign(units=-1)])
    with pytest.raises(pricing.InputError, match="It could be 'Ilość'"):
        parse_test_log(lines.rename(columns={"units": "Ilość"}))
    assert parse_test_log(lines.rename(columns={"units": "Qté"})).products[0].units.sum() == len(ORDER_LINES)


def test_log_without_time_column_is_invariant_to_row_order():
    table = load_export("accounts")
    logs = [parse_test_log(rows) for rows in (table, table.sort_values("quantity"))]
    first, second = (log.products[0] for log in logs)
    assert not logs[0].has_time and logs[0].column_roles == logs[1].column_roles
    for field in ("price", "units", "drivers"):
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))
    assert first.price[-1] == table["price"].quantile(0.5, interpolation="lower")


def test_decreasing_stock_orders_rows_without_time_column():
    table = load_export("newsletter")[["Price", "Units"]].eval("Stock = 5000 - Units.cumsum()")
    log = parse_test_log(table.sample(frac=1, random_state=0))
    assert log.has_time and log.products[0].units.tolist() == table["Units"].tolist()


def test_missing_weeks_in_one_store_do_not_start_new_year():
    (product,) = parse_test_log(load_export("weeks_with_gap")).products
    assert product.period_count == 52 and product.store_names == ["Web", "City", "Outlet"]
    assert product.select_rows(product.store > 0).store_names == ["City", "Outlet"]


def test_logarithms_of_units_are_converted():
    table = load_export("log_units")
    log = parse_test_log(table, columns={"units": "log_units"})
    assert log.products[0].units.tolist() == np.exp(table["log_units"]).round().tolist()
    with pytest.raises(pricing.InputError, match="'log_units' seems to hold logarithms"):
        parse_test_log(table.round(1), columns={"units": "log_units"})


def test_other_product_price_is_control_and_its_units_are_excluded():
    table, columns = load_export("wide"), {"price": "price small", "units": "units small"}
    roles = parse_test_log(table, columns=columns).column_roles
    assert (roles["price large"], roles["units large"]) == ("control", "unused: may follow from sales")


def test_duplicates_from_overlapping_exports_are_counted_and_dropped():
    table = load_export("overlapping_exports")
    log = parse_test_log(table)
    assert log.skipped == {"it repeats an earlier row, as in row 28": 8}
    assert log.products[0].units.tolist() == table["Units"][:26].tolist()


def test_sales_channel_column_is_mapped_to_store():
    outlet_lines = simulate_transactions(1)[0].eval("price = 0.6 * price").assign(SalesChannel="Outlet")
    log = parse_test_log(pd.concat([ORDER_LINES.assign(SalesChannel="Web"), outlet_lines]))
    assert log.column_roles["SalesChannel"] == "store" and log.products[0].store_names == ["Web", "Outlet"]


@pytest.mark.parametrize(
    ("header", "promoted", "regular"),
    [("Newsletter", 1, 0), ("Angebot", "ja", "nee"), ("Regulär", 0, 1), ("sale_signs", 40, 0), ("Акция", "да", "нет")],
)
def test_flag_correlated_with_price_cuts_is_control(header, promoted, regular):
    table = load_export("newsletter")
    is_promoted = table.pop("Newsletter") == 1
    log = parse_test_log(table.assign(**{header: np.where(is_promoted, promoted, regular)}))
    assert [(covariate.name, covariate.required) for covariate in log.drivers] == [(header, False)]
    assert log.products[0].drivers[:, 0].tolist() == is_promoted.tolist()


def test_controls_are_distinguished_from_derived_columns_by_value():
    rng, week = np.random.default_rng(0), np.arange(80)
    is_promoted = rng.random(80) < 0.6
    price = np.where(is_promoted, rng.choice([7, 8], 80), 10)
    units = rng.poisson(200 * (1 + is_promoted))
    controls = {"Oferta": np.where(is_promoted, "sí", "nada"), "Werbung": is_promoted * rng.uniform(50, 90, 80)}
    derived_columns = {
        "Brutto": 1.19 * price,
        "Korting": 100 - 10 * price,
        "Stufe": (price < 9) * 1 + (price < 8),
        "Zeile": week + 1000,
    }
    outcomes = {"Omzet": price * units, "Winst": (price - 6) * units, "Klanten": rng.binomial(units, 0.8)}
    log = parse_test_log(
        pd.DataFrame({"week": week, "price": price, "units": units} | controls | derived_columns | outcomes)
    )
    assert {covariate.name: covariate.baseline for covariate in log.drivers} == {"Oferta": "nada", "Werbung": "0"}
    assert log.exclusion_reasons == dict.fromkeys(derived_columns, "restates the price or the time") | dict.fromkeys(
        outcomes, "may follow from sales"
    )


def test_only_day_level_columns_of_transactions_are_controls():
    is_on_offer = ORDER_LINES["date"].dt.day_of_year % 9 < 2
    payment = np.random.default_rng(0).choice(["card", "cash"], len(ORDER_LINES))
    lines = ORDER_LINES.assign(Aanbieding=np.where(is_on_offer, "ja", "nee"), Betaling=payment)
    roles = parse_test_log(lines.assign(Dag=ORDER_LINES["date"].dt.day_name())).column_roles
    assert [roles[name] for name in ("Aanbieding", "Betaling", "Dag")] == [
        "control",
        "unused: describes a single sale, not its period",
        "unused: restates the price or the time",
    ]


STOCK_LAYOUTS = {
    "today's stock on every row": lambda stock: {"Stock on hand": stock.groupby(CATALOGUE["SKU"]).transform("last")},
    "the last week only": lambda stock: {"Closing stock": stock.where(CATALOGUE["Week"] == CATALOGUE["Week"].max())},
    "an unknown header": lambda stock: {"Voorraad": stock},
    "the opening stock on every row": lambda stock: {
        "Initial stock": (stock + CATALOGUE["Units sold"]).groupby(CATALOGUE["SKU"]).transform("first")
    },
}


@pytest.mark.parametrize("layout", STOCK_LAYOUTS)
def test_each_stock_layout_gives_same_closing_stock(layout):
    log = parse_test_log(
        CATALOGUE.drop(columns="Stock on hand").assign(**STOCK_LAYOUTS[layout](CATALOGUE["Stock on hand"]))
    )
    assert get_closing_stocks(log) == CLOSING_STOCKS and not any(product.is_restocked for product in log.products)


def test_returns_are_not_restocks_and_stock_on_order_is_reported():
    table = load_export("newsletter").drop(columns="Newsletter")
    returns = np.resize([0, 3, 45, 8], len(table))
    table = table.assign(Stock=5000 - (table["Units"] - returns).cumsum(), OnOrder=300)
    log = parse_test_log(table)
    assert get_closing_stocks(log) == {"Tea": table["Stock"].iloc[-1]} and not log.products[0].is_restocked
    assert log.notes == ["Column 'OnOrder' may be stock that has yet to arrive, and is not counted."]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Stock": 500}, "Column 'Stock': .* one value .* --stock-is"),
        ({"Stock": [None] * 51 + [500]}, "Column 'Stock': .* before or after .* --stock-is"),
        ({"Gebakken": np.resize([60, 64, 70], 52)}, "Does column 'Gebakken' hold the stock.* --stock"),
        (
            {"Stock": np.resize([300, 400, 350], 52), "Available": np.resize([200, 290, 240], 52)},
            "'Stock', 'Available'",
        ),
        ({"Stock": np.resize([300, 400, 350], 52), "Week": None}, "'Stock' .* no column orders the rows.* --period"),
    ],
)
def test_ambiguous_stock_column_raises_input_error(columns, message):
    table = load_export("newsletter").assign(**columns)
    with pytest.raises(pricing.InputError, match=message):
        parse_test_log(table.assign(Units=np.minimum(table["Units"], columns.get("Gebakken", 1000))))
