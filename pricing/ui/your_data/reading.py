"""The first part of the Your data page: upload a log, configure its parsing, and fit demand."""

import re
import secrets
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import pandas as pd
import streamlit as st

from pricing.sales_data.analysis import LogFit, fit_sales, read_log_sheet
from pricing.sales_data.example import generate_example_log
from pricing.sales_data.fitting.design import FORMS, Modelling
from pricing.sales_data.reading.columns import AGGREGATION_INTERVALS, ROLES, Reading
from pricing.sales_data.reading.sales_log import SalesLog, build_sales_log
from pricing.tabular_io.layout import MAX_BYTES, Sheet
from pricing.tabular_io.workbook import AmbiguousSheetError
from pricing.tabular_io.writing import to_csv
from pricing.ui.shared import controls, inputs
from pricing.ui.shared.client_state import UploadedLog
from pricing.ui.shared.downloads import render_csv_download
from pricing.ui.shared.session import get_session
from pricing.ui.shared.widgets import escape_markdown, render_table, show_progress
from pricing.utils.errors import InputError

_ROLE_HELP = {
    "price": "The price charged.",
    "units": "The units sold. Without this column, each row is one sale.",
    "revenue": "The revenue. It can replace the price column or the units column.",
    "percent_off": "A discount in percent that is still to come off the price.",
    "amount_off": "A discount in money that is still to come off the price, for one unit or for the whole line.",
    "period": "A period number or a date.",
    "product": "Each product gets its own price.",
    "store": "Each store gets its own level of demand.",
    "season": "Each season gets its own level of demand.",
    "stock": "The stock before or after the sales. It identifies stockouts, where demand is censored.",
    "cost": "The cost of one unit, or of the whole line. With it, prices maximise profit.",
    "full_price": "The price before any markdown. A ladder counts from it.",
    "name": "The product's description, shown beside its SKU.",
}
_AUTOMATIC, _NONE = "Work it out", "(none)"
# Each value is (label, choices, help text).
_PARSING_CONTROLS: dict[str, tuple[str, dict[str, Any], str]] = {
    "sum_by": (
        "Add up by",
        {span.capitalize(): span for span in AGGREGATION_INTERVALS},
        "Individual sales are aggregated into periods of this length.",
    ),
    "stock_is": (
        "Stock is",
        {"Before the sales": "before", "After the sales": "after"},
        "This can usually be inferred from the numbers.",
    ),
    "decimal": (
        "Decimal mark",
        {"Point: 1,234.5": ".", "Comma: 1.234,5": ","},
        "Needed only if every number could be read both ways.",
    ),
    "day_first": ("Dates", {"Day first": True, "Month first": False}, "Needed only if no day is past the 12th."),
}
_MODEL_CONTROLS: dict[str, tuple[str, dict[str, Any], str]] = {
    "form": (
        "Form",
        {name: name for name in FORMS},
        "By default, the form that fits best is used. A table has a rate for each price.",
    ),
    "trend": (
        "Time trend",
        {"Steady growth": "growth", "None": "none"},
        "By default, the fit includes any trend and peaks that the log shows.",
    ),
}
_TOGGLES = {
    "pooled": (
        "One level for all seasons",
        "This biases the elasticity if prices were cut in seasons with low demand.",
    ),
    "alone": ("Fit each product alone", "Otherwise the products' elasticities are estimated with partial pooling."),
}


def select_sales_log() -> Sheet | None:
    """Render the uploader and return the client's log, which stays in memory and out of the cache and link.

    Return None while the uploader holds a rejected file, so the old log's prices are not attributed to it.
    """

    def on_upload(name: str, content: bytes) -> None:
        _open_upload(UploadedLog(name, content, {}))

    def load_example() -> None:
        inputs.clear_file_uploader("log_file")
        on_upload("The example", to_csv(generate_example_log()))

    if "log" not in st.session_state and (upload := get_session().client_state.uploaded_log):
        with st.spinner("Reading…"):
            _open_upload(upload)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text = "CSV, TSV or Excel, with a row for each sale, or for each period of each product."
        is_rejected = inputs.render_file_uploader(
            "A sales log", "log_file", on_upload, max_upload_size=MAX_BYTES // 10**6, help=help_text
        )
        if "log" in st.session_state:
            help_text = f"Delete {st.session_state['log_name']} and its results from the server's memory."
            inputs.render_action_button("Remove the log", "remove_log", _remove_upload, help=escape_markdown(help_text))
        inputs.render_action_button(
            "Try the example", "example", load_example, help="A generated shop that marks down in weak seasons."
        )
        render_csv_download("example_log", generate_example_log, "Example", "The example as a file, to see the layout.")
    if "log" not in st.session_state:
        st.info("Open a log of prices and units sold, or try the example, to get each product's next price.")
    elif is_rejected:
        st.caption(
            escape_markdown(f"Remove the refused file to return to the last log: {st.session_state['log_name']}.")
        )
    else:
        return _select_sheet()
    return None


def _open_upload(upload: UploadedLog) -> None:
    try:
        sheet, tables = read_log_sheet(upload.content), []
    except AmbiguousSheetError as error:
        sheet, tables = None, error.names
    tables = tables or ([*sheet.source_sheets, *sheet.skipped_sheets] if sheet else [])
    st.session_state.update(
        log=sheet,
        log_name=upload.name,
        log_id=upload.choices.setdefault("id", secrets.token_hex(4)),
        log_choices=upload.choices,
        log_workbook=(upload.content, tables) if len(tables) > 1 else None,
    )
    get_session().client_state.uploaded_log = upload


def _remove_upload() -> None:
    get_session().client_state.uploaded_log = None
    for name in ("log", "log_workbook", "log_kept_sheet", "log_kept_sales", "log_kept_fit", "remembered"):
        st.session_state.pop(name, None)


def _get_choices() -> dict[str, str]:
    """Return the store of the parsing controls. Like the log, it persists across reloads."""
    choices: dict[str, str] = st.session_state["log_choices"]
    return choices


def _select_sheet() -> Sheet | None:
    sheet: Sheet | None = st.session_state["log"]
    if not st.session_state["log_workbook"]:
        return sheet
    content, tables = st.session_state["log_workbook"]
    choices = {"": " and ".join(sheet.source_sheets)[:60] if sheet else "Choose one"} | {
        name: f"Only {name}" for name in tables
    }
    help_text = "Sheets with the same columns are read as one."
    if name := controls.render_select(
        "Sheet", get_file_control_key("sheet"), choices, help_text, store=_get_choices(), width=260
    ):
        return _compute_cached("sheet", (get_file_control_key(""), name), lambda: read_log_sheet(content, name))
    if sheet is None:
        st.info("The workbook's sheets hold different tables. Choose the one with the sales.")
    return sheet


def get_file_control_key(name: str) -> str:
    """Return a control key that changes with each file, which resets the control."""
    return f"log_{st.session_state['log_id']}_{name}"


def get_control_key(name: str) -> str:
    """Return a control key that also changes with the parsing options, for defaults derived from the log."""
    return get_file_control_key(f"{st.session_state['log_reading']}_{name}")


def _compute_cached(name: str, cache_key: object, compute: Callable[[], Any]) -> Any:
    """Return `compute()`, caching the last result or `InputError` for `name` under `cache_key`."""
    if st.session_state.get(f"log_kept_{name}", (None,))[0] != cache_key:
        try:
            st.session_state[f"log_kept_{name}"] = cache_key, compute()
        except InputError as error:
            st.session_state[f"log_kept_{name}"] = cache_key, InputError(str(error))
    if isinstance(result := st.session_state[f"log_kept_{name}"][1], InputError):
        raise InputError(str(result))
    return result


def _get_choice(name: str) -> str:
    return _get_choices().get(get_file_control_key(name), "")


def _read_options(sheet: Sheet) -> tuple[Reading, Modelling]:
    """Read the options before their controls are rendered, so the controls can display inferred values."""
    names = {f"column {name}": name for name in sheet.cells.columns} | {_NONE: None}
    columns = {role: names[_get_choice(role)] for role in ROLES if _get_choice(role) in names}
    parsing_options, model_options = (
        {name: choices.get(_get_choice(name)) for name, (_, choices, _) in options.items()}
        for options in (_PARSING_CONTROLS, _MODEL_CONTROLS)
    )
    covariates = (
        [name for name in _get_choice("controls").split("\n") if name in sheet.cells.columns]
        if _get_choice("own_controls")
        else None
    )
    toggles: dict[str, Any] = {name: bool(_get_choice(name)) for name in _TOGGLES}
    return Reading(columns, **parsing_options, controls=covariates), Modelling(
        model_options["form"], model_options["trend"], **toggles
    )


def fit_sheet(sheet: Sheet) -> LogFit | None:
    """Fit `sheet` and render its options. Return None if an input error must be resolved first."""
    (parsing_options, model_options), sales, log_fit, error_text = _read_options(sheet), None, None, ""
    cache_key = get_file_control_key(_get_choice("sheet")), parsing_options
    try:
        with st.spinner("Reading…"):
            sales = _compute_cached("sales", cache_key, lambda: build_sales_log(sheet, parsing_options))
        with show_progress(get_session(), "Fitting…") as update:
            log_fit = _compute_cached(
                "fit", (cache_key, model_options), lambda: fit_sales(sales, model_options, update)
            )
    except InputError as error:
        error_text = str(error)
    parsing_signature = (
        (_get_choice("sheet"), sales.mapping, sales.summed_by, sales.stock_is, parsing_options.decimal) if sales else ()
    )
    st.session_state["log_reading"] = sha256(repr(parsing_signature).encode()).hexdigest()[:8]
    with st.container():
        if error_text:
            st.error(escape_markdown(replace_cli_flags(error_text)))
    title = f"{st.session_state['log_name']}: {_format_log_summary(sales) if sales else ''}Columns and choices"
    with st.expander(escape_markdown(title), expanded=bool(error_text), key=get_file_control_key("choices")):
        _render_options(
            sheet, sales, parsing_options, log_fit.column_roles if log_fit else sales.column_roles if sales else {}
        )
    return log_fit


def _format_log_summary(sales: SalesLog) -> str:
    columns = ", ".join(f"{role.replace('_', ' ')} = {name}" for role, name in sales.mapping.items() if name)
    return f"{sales.rows_used:,} of {sales.rows_read:,} rows used, with {columns}. "


def replace_cli_flags(message: str) -> str:
    """Replace the command-line flags in `message` with the labels of the corresponding controls."""

    def format_label(flag: re.Match[str]) -> str:
        label = {"sum-by": "Add up by", "control": "Allow for"}.get(flag[1], flag[1].replace("-", " ").capitalize())
        return f"“{label}”" + " as none" * bool(flag[2])

    return re.sub(r"(?<= )--([a-z-]+)( '')?", format_label, message).replace("give “", "set “")


def _render_options(
    sheet: Sheet, sales: SalesLog | None, parsing_options: Reading, column_roles: dict[str, str]
) -> None:
    store, names = _get_choices(), list(sheet.cells.columns)
    if sales:
        roles = [role.replace("_", " ") if role in ROLES else replace_cli_flags(role) for role in column_roles.values()]
        with st.container(key="column-roles"):
            render_table(pd.DataFrame({"column": list(column_roles), "role": roles}))
    with st.grid(6, min_column_width=170):
        for role in ROLES:
            default_label = (
                f"{sales.mapping[role] or 'None'} (found)"
                if sales and role not in parsing_options.columns
                else _AUTOMATIC
            )
            choices = {"": default_label, _NONE: _NONE} | {f"column {name}": name for name in names}
            controls.render_select(
                role.replace("_", " ").capitalize(), get_file_control_key(role), choices, _ROLE_HELP[role], store=store
            )
        for name, (label, options, help_text) in (_PARSING_CONTROLS | _MODEL_CONTROLS).items():
            controls.render_select(
                label,
                get_file_control_key(name),
                {"": _AUTOMATIC} | {option: option for option in options},
                help_text,
                store=store,
            )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name, (label, help_text) in _TOGGLES.items():
            controls.render_toggle(label, get_file_control_key(name), help_text, store)
        help_text = "Otherwise the fit chooses among the columns whose role is control."
        if controls.render_toggle(
            "Choose the columns to allow for", get_file_control_key("own_controls"), help_text, store
        ):
            inputs.render_bound_widget(
                st.multiselect,
                "Allow for",
                get_file_control_key("controls"),
                list(parsing_options.controls or ()),
                lambda selected: store.update({get_file_control_key("controls"): "\n".join(selected)}),
                options=names,
                help="If none is selected, the fit does not control for weekdays or months either.",
            )
    if sales and sales.stock_is:
        st.caption(f"Stock is counted {sales.stock_is} the sales.")
