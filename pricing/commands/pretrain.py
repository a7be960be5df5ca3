"""The `pricing pretrain` command, which retrains the bundled agents."""

from argparse import Namespace
from pathlib import Path

from pricing.commands.outputs import OutputFiles, create_output_directory
from pricing.methods import generalist
from pricing.model.files import PRESETS
from pricing.rl.storage import BUNDLED_DIRECTORY
from pricing.runs.pretrained import BUNDLED_METHODS, list_bundled_agents, train_agents
from pricing.utils.errors import InputError, format_suggestion


def main(args: Namespace) -> None:
    methods = [*BUNDLED_METHODS, generalist.GENERALIST_NAME]
    for requested, available in ((args.methods, methods), (args.presets, PRESETS)):
        for name in set(requested or ()) - set(available):
            raise InputError(f"There is no bundled agent for '{name}'. {format_suggestion(name, available)}")
    pairs = list_bundled_agents(args.methods or methods, args.presets or list(PRESETS))
    create_output_directory(directory := Path(args.out or BUNDLED_DIRECTORY))
    args.force = args.force or not args.out  # replacing the bundled agents is the purpose of the default
    outputs = OutputFiles(
        args, {f"{preset} {method}": directory / f"{preset}.{method}.npz" for preset, method in pairs}
    )
    for preset, stored in train_agents(pairs):
        description = stored.description
        outputs.write(role := f"{preset} {description.method}", stored.to_bytes())
        cost = f"{description.episodes_used:,} episodes, {description.seconds:.0f} s"
        print(f"{role}: seed {description.seed}, {cost}", flush=True)
