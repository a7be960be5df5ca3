import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import pricing
from pricing.sales_data.example import generate_example_log
from tests.helpers.fuzzing import fuzz
from tests.helpers.sales_logs import fit_test_log, parse_test_log

LOG = generate_example_log(8).eval("Price = Price * 20 + 0.5")
CLEAN_CSV = LOG.to_csv(index=False)
DATES = pd.Timestamp("2024-01-07") + pd.to_timedelta(7 * LOG["Week"] + 140 * LOG["Season"], "D")


def stack_parsed_columns(log):
    (product,) = log.products
    return np.array([product.season, product.period, product.price, product.units, product.sold_out])


def format_csv(table=LOG, **options):
    return table.to_csv(index=False, **options)


def format_csv_with_dates(date_format):
    return format_csv(LOG.drop(columns="Week").assign(Date=DATES.dt.strftime(date_format)))


def build_workbook_bytes():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="About")
        LOG.drop(columns="Week").assign(Date=DATES).to_excel(
            writer, sheet_name="Sales", index=False, startrow=3, startcol=1
        )
    return buffer.getvalue()


def format_csv_with_prices(format_price, **options):
    return format_csv(LOG.assign(Price=LOG["Price"].map(format_price)), **options)


VARIANTS = {
    "semicolons and decimal commas": lambda: format_csv(sep=";", decimal=","),
    "tabs": lambda: format_csv(sep="\t"),
    "a mark and Windows line ends": lambda: format_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "UTF-16": lambda: format_csv(sep="\t").encode("utf-16"),
    "a title and empty rows": lambda: "Sales report, by week\n\n" + CLEAN_CSV.replace("\n2,", "\n\n,,,,\n2,"),
    "upper case": CLEAN_CSV.upper,
    "dollars and thousands": lambda: format_csv_with_prices("${:,.2f}".format),
    "euros in cp1252": lambda: format_csv_with_prices(
        lambda p: f"{p:,.2f} €".translate(str.maketrans(",.", ".,")), sep=";"
    ).encode("cp1252"),
    "a label on the first row only": lambda: format_csv(
        LOG.assign(Season=LOG["Season"].astype(str).where(LOG["Week"] == 1))
    ),
    "labels used again": lambda: format_csv(LOG.assign(Season=LOG["Season"] // 99)),
    "no labels": lambda: format_csv(LOG.drop(columns="Season")),
    "weeks in words": lambda: format_csv(LOG.assign(Week="Week " + LOG["Week"].astype(str))),
    "weeks in powers of ten": lambda: format_csv(LOG.assign(Week=LOG["Week"].map("{:.2E}".format))),
    "sorted by week": lambda: format_csv(LOG.sort_values(["Week", "Season"])),
    "stock before the sales": lambda: format_csv(LOG.assign(**{"Stock left": LOG["Stock left"] + LOG["Units sold"]})),
    "a totals row": lambda: CLEAN_CSV + "Total,,,999,\n",
    "ISO dates": lambda: format_csv_with_dates("%Y-%m-%d"),
    "day first": lambda: format_csv_with_dates("%d.%m.%Y"),
    "month first": lambda: format_csv_with_dates("%m/%d/%y"),
    "month names": lambda: format_csv_with_dates("%d %b %Y"),
    "year and week": lambda: format_csv(LOG.assign(Week=DATES.dt.strftime("%G-W%V"))),
    "months": lambda: format_csv(
        LOG.assign(Week=pd.to_datetime(LOG["Week"].astype(str), format="%m").dt.strftime("%b-21"))
    ),
    "a countdown": lambda: format_csv(LOG.assign(Week=13 - LOG["Week"]).rename(columns={"Week": "Weeks to departure"})),
    "misleading headers": lambda: format_csv(
        LOG.assign(**{"Sold out": 0, "Days left": 3, "Cost price": 1}).rename(columns={"Price": "Selling price"})
    ),
    "a mistyped price": lambda: CLEAN_CSV + "9,1,160050,4,236\n",
    "a totals row with a price": lambda: CLEAN_CSV + "Total,,1200.5,999,\n",
    "weeks across New Year": lambda: format_csv(LOG.assign(Week=(LOG["Week"] + 45) % 52 + 1)),
    "the same, sorted by number": lambda: format_csv(
        LOG.assign(Week=(LOG["Week"] + 45) % 52 + 1).sort_values(["Season", "Week"])
    ),
    "months across New Year": lambda: format_csv(
        LOG.assign(Week=(LOG["Week"] + 5) % 12 + 1).rename(columns={"Week": "Month"})
    ),
    "a year for a season": lambda: format_csv(
        LOG.assign(Season=LOG["Season"] + 2010).rename(columns={"Season": "Year"})
    ),
    "a label that comes each year": lambda: format_csv(
        LOG.drop(columns="Week").assign(Date=DATES, Season=LOG["Season"] % 2)
    ),
    "seasons under an unknown header": lambda: format_csv(
        LOG.sort_values(["Week", "Season"]).rename(columns={"Season": "Drop"})
    ),
    "revenue for the price": lambda: format_csv(LOG.eval("Takings = Price * `Units sold`").drop(columns="Price")),
    "revenue for the units": lambda: format_csv(LOG.eval("Sales = Price * `Units sold`").drop(columns="Units sold")),
    "a list price and a discount": lambda: format_csv(LOG.assign(Discount=1 - LOG["Price"] / 2000, Price=2000)),
    "a list price and the takings": lambda: format_csv(LOG.eval("Revenue = Price * `Units sold`").assign(Price=1600.5)),
    "a price that already shows its discount": lambda: format_csv(LOG.assign(Discount=1 - LOG["Price"] / 1600.5)),
    "last week's price": lambda: format_csv(LOG.assign(**{"Price 2": LOG["Price"].shift().bfill()})),
    "headers run together": lambda: format_csv(
        LOG.rename(columns={"Price": "UNITPRICE", "Units sold": "QUANTITYSOLD"})
    ),
    "Excel": build_workbook_bytes,
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variant_parses_same_as_clean_csv(variant):
    np.testing.assert_array_equal(
        stack_parsed_columns(parse_test_log(VARIANTS[variant]())), stack_parsed_columns(parse_test_log(CLEAN_CSV))
    )


def test_column_mapping_and_skipped_rows_are_reported():
    log = parse_test_log(CLEAN_CSV + "9,1,,4,\n")
    assert list(filter(None, log.mapping.values())) == ["Price", "Units sold", "Week", "Season", "Stock left"]
    assert log.stock_is == "after" and log.skipped["the price or the units sold are blank"] == 1
    assert log.rows_used == (LOG["Stock left"] + LOG["Units sold"] > 0).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nprice,units\n1,2\n\n2,-3\n", "Column 'units', row 6: '-3' is negative"),
        ("price,units\n1,2\ncheap,3\n", "Column 'price', row 3: 'cheap' is not a number"),
        ("item,price,units\nA,1,2\n#N/A,2,1\nA,1,2\n", "Column 'item', row 3: '#N/A' is a spreadsheet's error"),
        ("price a,price b,units\n1,2,5\n2,4,3\n", "It could be 'price a', 'price b'"),
        ("price,units,quantity\n1,2,5\n2,4,3\n", "It could be 'units', 'quantity'"),
        ("price,sales\n3,20.5\n4,17.25\n", "Does column 'sales' hold units or money"),
        ("order,price,quantity\n1,5,1\n2,6,2\n", "No column holds the period"),
        ("date,price,n\n" + "2024-01-01,5,1\n2024-01-01,5,1\n2024-01-02,4,3\n" * 2, "It could be 'n'"),
        ("week,price,discount,units\n1,50,0,5\n2,50,10,9\n", "Is column 'discount' a percentage"),
        ("price;units\n1.250;2\n", "Column 'price', row 2: '1.250' could have a decimal mark"),
        ("price;units\n1,5;2\n2.5;2\n", "Column 'price', row 3: '2.5' is not a number"),
        ("date,price,units\n1/2/2024,1,2\n1/3/2024,2,1\n", "Column 'date', row 2: '1/2/2024' could be day first"),
        ("date,price,units\n13/2/2024,1,2\n2/14/2024,2,1\n", "Column 'date', row 3: '2/14/2024' is not day first"),
        ("date,price,units\n2024-01-01,1,2\n2024-01-01,2,1\n", "Column 'date', row 3: this period came before"),
        (
            format_csv_with_dates("%Y-%m-%d") + "8,880.5,3,1,2124-01-01\n",
            "Column 'Date', row 98: '2124-01-01' is far from",
        ),
        ("date,price,units\n2024-01-01,1,2\n0224-01-02,2,1\n", "row 3: '0224-01-02' is not a date"),
        ("price,units\n8.000 €,2\n", "could have a decimal mark"),
        ("price,units,stock\n8,2,0\n9,3,1\n", "looks like a yes or no"),
        ("price,units\n1,2\n1,5,3\n", "Row 3 has more cells"),
        ("cost,units\n1,2\n", "No column holds the price"),
        ("price,units\n", "no rows"),
        ("", "No header"),
        (b"PK\x03\x04broken", "Excel file cannot be opened"),
        ("price,units" + ",x" * 600 + "\n1,2\n", "The limits are"),
    ],
)
def test_invalid_or_ambiguous_file_error_names_cause(content, message):
    with pytest.raises(pricing.InputError, match=message):
        parse_test_log(content)


def test_explicit_reading_options_resolve_ambiguity():
    content = "day;cost;units\n1/2/2024;1.250;2\n2/1/2024;1.500;1\n"
    log = parse_test_log(content, columns={"price": "COST"}, decimal=",", day_first=True)
    assert stack_parsed_columns(log)[2].tolist() == [1500, 1250]


@pytest.mark.slow
@fuzz(st.integers(0, 400), st.integers(0, 30), st.text('0123456789e-.,;"\n\t $/', max_size=12) | st.text(max_size=3))
def test_corrupt_log_fits_or_raises_input_error(start, length, noise):
    content = (CLEAN_CSV[:start] + noise + CLEAN_CSV[start + length : 700]).encode()
    try:
        log_fit = fit_test_log(content, form="exponential", trend="none")
    except pricing.InputError as error:
        assert str(error)
    else:
        assert np.isfinite([row["rate"] for row in log_fit.build_summary()["products"][0]["rates"]]).all()
