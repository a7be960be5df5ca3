"""Generate `api.md` from the docstrings of the public names: `make docs`."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from docstring_parser import DocstringParam
from docstring_parser.numpydoc import parse

import pricing

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

`make docs` generates this page from the docstrings. [The library](library.md) has examples. In array shapes, T is the
number of periods, K of typologies and B of seasons in a batch.
"""
SECTION_TITLES = {"param": "Parameters", "attribute": "Attributes"}


def format_signature(name: str, function: Any) -> str:
    """Return a call signature with defaults but no annotations, which the sections state in words."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    bare_parameters = [item.replace(annotation=item.empty) for item in parameters if item.name != "self"]
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare_parameters)))


def format_entry(name: str, value: Any, level: int) -> Iterator[str]:
    docstring = parse(inspect.getdoc(value))
    yield f"{'#' * level} `{name}`"
    if not inspect.isclass(value) or any(item.args[0] == "param" for item in docstring.meta):
        yield f"    {format_signature(name, value)}"
    yield from filter(None, [docstring.short_description, docstring.long_description])
    for kind, items in groupby(docstring.meta, lambda item: item.args[0]):
        yield f"**{SECTION_TITLES.get(kind, kind.capitalize())}**"
        yield "\n".join(map(format_item, items))


def format_item(item: Any) -> str:
    label = getattr(item, "type_name", None) or ""
    if isinstance(item, DocstringParam):
        label = f"`{item.arg_name}`" + f" ({label})" * bool(label)
    text = ": ".join(filter(None, [label, re.sub(r"\s+", " ", item.description or "")]))
    return textwrap.fill(text, 120, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


def list_documented_methods(value: Any) -> list[tuple[str, Any]]:
    """Return every chart method of `Report`, and the methods of other classes that have NumPy sections."""
    members = vars(value).items() if inspect.isclass(value) else ()
    return [
        (name, member)
        for name, member in members
        if inspect.isfunction(member) and (parse(member.__doc__).meta or (value is pricing.Report and name[0] != "_"))
    ]


def build_reference() -> str:
    names = sorted(pricing.__all__, key=str.lower)
    blocks = [HEADER.strip(), textwrap.fill(" · ".join(f"[{name}](#{name.lower()})" for name in names), 120)]
    for name in names:
        value = getattr(pricing, name)
        blocks += format_entry(name, value, 2)
        for method_name, method in list_documented_methods(value):
            blocks += format_entry(f"{name}.{method_name}", method, 3)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), "utf-8")
