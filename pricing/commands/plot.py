"""The `pricing plot` command, which renders a study's figures."""

from argparse import Namespace
from pathlib import Path

from pricing.charts.rendering import FORMATS, render_charts
from pricing.charts.study import build_paper_figures
from pricing.commands.outputs import OutputFiles, create_output_directory
from pricing.study.summary import load_runs, prepare_runs
from pricing.study.summary_table import describe_excluded_runs
from pricing.utils.errors import InputError


def main(args: Namespace) -> None:
    runs, output_directory, file_format = load_runs(args.file), Path(args.out), args.format
    if output_directory.suffix.lower().lstrip(".") in FORMATS:
        raise InputError(
            f"--out should be a directory, not '{args.out}', as there are several figures. "
            "For their file type, use --format."
        )
    figures = build_paper_figures(runs, args.measure, "episodes_used" if args.episodes_used else "episodes")
    create_output_directory(output_directory)
    paths: dict[str, str | Path | None] = {name: output_directory / f"{name}.{file_format}" for name in figures}
    outputs = OutputFiles(args, paths, [args.file])
    images = render_charts([bundle.build_spec() for bundle in figures.values()], file_format)
    for name, image in zip(figures, images, strict=True):
        outputs.write(name, image)
        print(paths[name])
    for note in describe_excluded_runs(runs, prepare_runs(runs), args.measure):
        print(note)
