"""Classification of columns by the keywords in their headers."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class HeaderPattern(NamedTuple):
    """Keyword tiers in descending order of confidence, with keywords that exclude or demote a match."""

    tiers: tuple[str, ...]  # space-separated keywords; an underscore joins a phrase
    excluded_keywords: str = ""
    demoted_keywords: str = ""
    demotion_penalty: float = 10  # in tiers

    def get_rank(self, name: str) -> float | None:
        """Return the tier of header `name` (lower is more confident), or None if it does not match."""
        if has_keyword(name, self.excluded_keywords):
            return None
        tiers = (tier for tier, keywords in enumerate(self.tiers) if has_keyword(name, keywords))
        return next((tier + self.demotion_penalty * has_keyword(name, self.demoted_keywords) for tier in tiers), None)

    def matches_header(self, name: str) -> bool:
        return self.get_rank(name) is not None

    def select_best_matches(self, names: list[str]) -> list[str]:
        ranks = {name: rank for name in names if (rank := self.get_rank(name)) is not None}
        return [name for name, rank in ranks.items() if rank == min(ranks.values())]


IDENTIFIER_KEYWORDS = "id code no nr num number key ref name"
OTHER_PERIOD_KEYWORDS = "lag lagged previous prev prior last old next forecast predicted planned budget target ly"
OTHER_PERIOD_KEYWORDS += " cumulative cum running ytd mtd to_date"
COMPETITOR_KEYWORDS = "competitor competitors competition comp rival"
_QUANTITY_KEYWORDS = (
    "quantity qty sold units pieces pcs tickets bookings menge anzahl stuck quantite cantidad unidades quantidade"
)
_QUANTITY_KEYWORDS += " qte quantita aantal количество кількість"
_CALENDAR_KEYWORDS = (
    "period date datum fecha data week weeks wk woche kw day days tag month monat quarter qtr year jahr time"
)
COUNTDOWN_KEYWORDS = "to until till before left remaining countdown out"

PRICE = HeaderPattern(
    (
        "price prices fare tariff adr preis einzelpreis verkaufspreis prix precio preco prezzo prijs valor_unitario "
        "цена ціна",
        "rate",
    ),
    f"cost purchase total ext extended line_price id freight shipping change diff index ratio log ln min max "
    "compare tax vat exchange discount "
    f"conversion interest unemployment fuel {OTHER_PERIOD_KEYWORDS} {COMPETITOR_KEYWORDS}",
    "list base regular full original retail recommended",
)
UNITS = HeaderPattern(
    (
        _QUANTITY_KEYWORDS,
        "sales demand volume vol move kg lbs litres liters weight count orders seats absatz ventas ventes",
    ),
    "out value amount revenue id channel date day week price stock inventory remaining left hand available received "
    f"on_order returned returns refunded tax cost photos log ln {OTHER_PERIOD_KEYWORDS} {COMPETITOR_KEYWORDS}",
    "ordered",
    demotion_penalty=0.5,
)
# These keywords can denote either units or revenue.
AMBIGUOUS_UNITS_KEYWORDS = "sales ventas ventes"
REVENUE = HeaderPattern(
    (
        "revenue turnover takings umsatz",
        "sales total amount money value paid subtotal ext extended line_price betrag montant importe valor сума сумма",
    ),
    f"tax vat discount cost id stock inventory shipping profit margin volume refunded log ln "
    f"{_QUANTITY_KEYWORDS} {OTHER_PERIOD_KEYWORDS}",
    "gross",
)
COST = HeaderPattern(("cost costs cogs purchase_price einkaufspreis",))
# Any other word beside 'cost', as in 'Shipping cost', may name an expense that is not the product's.
_COST_QUALIFIERS = "unit per each item product of goods sold sales total line ext extended amount avg average standard"
_COST_QUALIFIERS += " std landed net wholesale supplier variable usd eur gbp"
LINE_TOTAL = HeaderPattern(("total cogs goods sales line ext extended",), "unit per each")
DISCOUNT = HeaderPattern(("discount rabatt remise descuento markdown",), "code id flag name type")
STOCK = HeaderPattern(
    ("stock inventory remaining left onhand hand available unsold bestand",),
    "on_order out code id day days week weeks time periods value received delivered ordered added safety min "
    "reorder cover",
)
# A header with only these keywords denotes the stock itself, not a part or a cost of it.
STOCK_ONLY = HeaderPattern((STOCK.tiers[0], "on in level units qty quantity current total"))
INCOMING = HeaderPattern(("on_order incoming inbound in_transit",))
PERIOD = HeaderPattern(
    (
        "period",
        "date datum fecha created timestamp",
        "week weeks wk woche kw",
        "day days",
        "month monat",
        "quarter qtr",
        "time t",
        "year jahr",
    ),
    f"of_week lead nights birth stock open trading closed cover supply price {_QUANTITY_KEYWORDS} sales",
    "ship shipped shipping delivery delivered due paid fulfilled processed updated launch cancelled",
)
# Selects the transaction date among several date columns.
DATE = HeaderPattern(("order created invoice sale booking booked transaction trans purchase",), PERIOD.demoted_keywords)
YEAR, QUARTER, MONTH = HeaderPattern(("year jahr",)), HeaderPattern(("quarter qtr",)), HeaderPattern(("month monat",))
WEEK, DAY = HeaderPattern(("week weeks wk woche kw",), "day nights"), HeaderPattern(("day date tag",), "week")
PRODUCT = HeaderPattern(
    (
        "product sku item typology article upc ean sell_id stock_code produkt artikel produit producto produto товар",
        "description brand model style variant room_type route menu",
        "category department",
    ),
    "status",
    "category line group type family",
)
PRODUCT_NAME = HeaderPattern((f"{PRODUCT.tiers[0]} name description desc title", "line lineitem"))
STORE = HeaderPattern(("store shop branch outlet location site filiale magasin tienda loja",))
LOCATION = HeaderPattern(
    (f"{STORE.tiers[0]} region city country state market area territory channel retailer warehouse hotel",)
)
SEASON = HeaderPattern(("season attempt episode game run saison collection", "campaign"))
ORDER = HeaderPattern(
    ("order invoice receipt transaction booking ticket",),
    f"{_CALENDAR_KEYWORDS} {_QUANTITY_KEYWORDS} total value amount point",
)
PROMOTION = HeaderPattern(
    ("promo promotion promoted display disp feature feat featured advert ad flyer leaflet coupon aktion",)
)
_TRADING_DAYS_KEYWORDS = "days_open open_days trading_days days_closed days_out_of_stock stockout_days oos_days"
_CONDITION_KEYWORDS = "holiday event weather temperature temp rain rainfall advertising spend"
COVARIATE = HeaderPattern(
    (f"{PROMOTION.tiers[0]} {_CONDITION_KEYWORDS} {COMPETITOR_KEYWORDS} {_TRADING_DAYS_KEYWORDS}",)
)
PROMOTIONAL_PRICE = HeaderPattern(
    ("promo promotion promotional special offer sale markdown reduced discounted aktionspreis",),
    f"{_QUANTITY_KEYWORDS} date",
)
# Boolean columns that mark a cancelled sale and a completed sale.
CANCELLED_FLAG = HeaderPattern(
    ("cancelled canceled refunded returned void voided is_return is_refund lost",),
    f"{_QUANTITY_KEYWORDS} previous amount",
)
COMPLETED_FLAG = HeaderPattern(("won converted purchased",), f"{_QUANTITY_KEYWORDS} previous amount")
# The target date of a countdown.
DEADLINE = HeaderPattern(("departure arrival flight event check start stay travel",))
OUTCOME = HeaderPattern(
    (
        f"{_QUANTITY_KEYWORDS} sales revenue turnover total amount profit margin cogs tax customers "
        f"transactions orders baskets "
        "conversion returns returned share volume stock inventory remaining out occupancy sell_through",
    ),
    f"spend {_TRADING_DAYS_KEYWORDS}",
)
# Columns that are redundant with the price, the time or the row index.
REDUNDANT = HeaderPattern(
    (
        f"{PRICE.tiers[0]} {DISCOUNT.tiers[0]} cost off {_CALENDAR_KEYWORDS} index row {IDENTIFIER_KEYWORDS} "
        f"{OTHER_PERIOD_KEYWORDS}",
    )
)

_ROLE_PATTERNS = (PRICE, UNITS, REVENUE, STOCK, PERIOD, PRODUCT, STORE, SEASON)
_STEMS = " ".join(" ".join(pattern.tiers) for pattern in (*_ROLE_PATTERNS, ORDER, DISCOUNT, COST))
_STEMS += f" {IDENTIFIER_KEYWORDS} avg average unit each ordered line net list base sale"
_STEM_REGEX = re.compile("|".join(sorted({stem for stem in _STEMS.split() if len(stem) > 1}, key=len, reverse=True)))


@lru_cache(maxsize=4096)
def normalize_header(name: str) -> str:
    """Return `name` in lower case, unaccented and split into words, also for compounds such as ORDERDATE."""
    separated = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name[:80]).lower()
    unaccented = "".join(
        letter for letter in unicodedata.normalize("NFD", separated) if not unicodedata.combining(letter)
    )
    words = []
    for word in re.findall(r"[^\W\d_]+", unaccented):
        stems = _STEM_REGEX.findall(word)
        words += stems if "".join(stems) == word else [word]
    return re.sub(r" (per|a) (day|week|month)\b", "", " ".join(words))


def has_keyword(name: str, keywords: str) -> bool:
    padded_header = f" {normalize_header(name)} "
    return any(f" {keyword.replace('_', ' ')} " in padded_header for keyword in keywords.split())


def has_only_keywords(name: str, pattern: HeaderPattern) -> bool:
    """Return whether `name` has only keywords of `pattern` or identifiers: 'Product ID', not 'Product weight'."""
    return set(normalize_header(name).split()) <= set(
        " ".join([*pattern.tiers, IDENTIFIER_KEYWORDS]).replace("_", " ").split()
    )


def is_product_cost(name: str) -> bool:
    return COST.matches_header(name) and has_only_keywords(name, HeaderPattern((*COST.tiers, _COST_QUALIFIERS)))


def is_full_price(name: str) -> bool:
    is_list_price = PRICE.matches_header(name) and has_keyword(name, f"{PRICE.demoted_keywords} ticket normal was")
    return is_list_price or (
        has_keyword(name, "msrp rrp uvp compare_at") and not has_keyword(name, COMPETITOR_KEYWORDS)
    )


def is_derived_from_price(name: str) -> bool:
    """Return whether `name` suggests a discount, a margin, or the price at another time or on another scale."""
    if has_keyword(name, PRICE.tiers[0]):
        return has_keyword(name, f"{OTHER_PERIOD_KEYWORDS} log ln change diff net gross tax vat") and not has_keyword(
            name, COMPETITOR_KEYWORDS
        )
    return has_keyword(name, f"{DISCOUNT.tiers[0]} off margin markup")


def is_known_header(name: str) -> bool:
    return len(name) < 40 and any(pattern.matches_header(name) for pattern in _ROLE_PATTERNS)
