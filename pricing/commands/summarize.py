"""The `pricing summarize` command, which prints or writes a study's table."""

import sys
from argparse import Namespace
from pathlib import Path

from pricing.commands.outputs import OutputFiles
from pricing.study.summary_table import summarize

_FORMATS_BY_SUFFIX = {".csv": "csv", ".tex": "latex"}


def main(args: Namespace) -> None:
    outputs = OutputFiles(args, {"summary": args.out}, [args.file])
    summary = summarize(args.file, args.measure, args.baseline, args.episodes)
    file_format = args.format or _FORMATS_BY_SUFFIX.get(Path(args.out or "").suffix.lower(), "text")
    content = {"text": summary.to_text, "csv": summary.to_csv, "latex": summary.to_latex}[file_format]()
    if args.out is None:
        print(content, end="")
    else:
        outputs.write("summary", content.encode())
        print(args.out)
    if file_format == "csv":  # CSV has no comments
        print(*summary.notes, sep="\n", file=sys.stderr)
