"""The `pricing methods` command, which lists the available methods."""

from argparse import Namespace

from pricing.methods.base import Learner
from pricing.methods.registry import METHODS, load_methods


def main(args: Namespace) -> None:
    for method in [
        *METHODS.values(),
        *(custom_method for file in args.methods for custom_method in load_methods(file)[0]),
    ]:
        print(f"{method.name:16} {method.summary}{'' if isinstance(method, Learner) else ' Knows the true demand.'}")
