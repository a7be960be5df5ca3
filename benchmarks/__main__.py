"""Print all benchmark sections, or the named ones, as Markdown: `python -m benchmarks [SECTION ...]`."""

import os
import platform
import sys
import tempfile
from importlib import import_module

SECTIONS = (
    "solver",
    "training",
    "functions",
    "commands",
    "pages",
    "drag",
    "controls",
    "classroom",
    "room",
    "learning",
    "quality",
    "robustness",
    "effects",
    "replay",
    "logs",
    "advice",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"Unknown section {unknown.pop()}. Choose from: {', '.join(SECTIONS)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in sys.argv[1:] or SECTIONS:
        section = import_module(f"benchmarks.{name}")
        print(f"\n### {name.capitalize()}\n\n{section.__doc__.strip()}\n\n| Case | Measured |\n|---|---|")
        with tempfile.TemporaryDirectory() as os.environ["PRICING_CACHE"]:
            for case, measurement in section.measure():
                print(f"| {case} | {measurement} |", flush=True)
