"""The `pricing compile` command, which compiles the kernels ahead of their first use."""

from argparse import Namespace

from pricing.runs.warmup import compile_kernels
from pricing.sales_data.analysis import fit_sales, read_log_sheet
from pricing.sales_data.example import generate_example_log
from pricing.sales_data.fitting.design import Modelling
from pricing.sales_data.reading.columns import Reading
from pricing.sales_data.reading.sales_log import build_sales_log
from pricing.sales_data.recommendations.price_list import price_list
from pricing.tabular_io.writing import to_csv


def main(args: Namespace) -> None:
    print("Compiling the kernels. This takes about twenty seconds, once.", flush=True)
    compile_kernels(include_training=True)
    price_list(fit_sales(build_sales_log(read_log_sheet(to_csv(generate_example_log(6))), Reading()), Modelling()))
