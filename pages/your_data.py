"""The Your data page: fit demand to a sales log and recommend prices."""

from functools import partial

from pricing.ui.shared import page
from pricing.ui.shared.widgets import catch_input_errors
from pricing.ui.your_data import one_product, price_list, reading

session = page.start_page("Your data", with_sidebar=False)
with catch_input_errors():
    sheet = reading.select_sales_log()
    if sheet and (log_fit := reading.fit_sheet(sheet)):
        views = {
            "price-list": ("Price list", partial(price_list.render_price_list, log_fit)),
            "one-product": ("One product", partial(one_product.render_product_tab, session, log_fit)),
            "replay": ("Replay", partial(price_list.render_backtest, log_fit)),
        }
        page.render_tabs("data_tab", views)
