"""Every Python, TOML and `pricing` example in the docs runs as written, in order, page by page."""

import inspect
import re
import shlex
from annotationlib import Format

import pytest
from docstring_parser.numpydoc import parse as parse_docstring

import pricing
from docs import build_api
from pricing.cli import build_parser
from pricing.model.files import parse_scenario
from pricing.sales_data.example import generate_example_log
from pricing.ui.lessons.files import parse_lesson
from tests.helpers.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# These commands run until interrupted, take minutes or need a cluster. Other tests run them at a smaller size.
PARSE_ONLY_COMMANDS = re.compile(r"pricing (app|class|grade|pretrain$|study($| --grid| --scheduler))")


def extract_code_blocks(page):
    return re.findall(r"^```(python|toml|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_doc_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    generate_example_log().to_csv("sales.csv", index=False)
    namespace = {}
    for language, code in extract_code_blocks(page):
        if language == "python":
            exec(code, namespace)
            if code.startswith("# mine.py"):
                (tmp_path / "mine.py").write_text(code)
        elif language == "toml":
            assert (parse_lesson if "[setup]" in code else parse_scenario)(code.encode())
        else:
            for argv in (shlex.split(line, comments=True) for line in code.splitlines() if line.startswith("pricing ")):
                if PARSE_ONLY_COMMANDS.match(" ".join(argv)):
                    assert build_parser().parse_known_args(argv[1:])[0].command == argv[1]
                else:
                    assert cli(*argv[1:])[0] == 0, argv


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_api_reference_is_up_to_date():
    assert build_api.OUTPUT_PATH.read_text("utf-8") == build_api.build_reference(), "Run `make docs`."


@pytest.mark.parametrize("name", pricing.__all__)
def test_public_name_documents_its_parameters_and_return_value(name):
    value = getattr(pricing, name)
    docstring = parse_docstring(value.__doc__)
    assert docstring.short_description
    if not inspect.isclass(value):
        documented = {part.strip(" *") for parameter in docstring.params for part in parameter.arg_name.split(",")}
        assert documented == set(inspect.signature(value, annotation_format=Format.STRING).parameters)
        assert docstring.returns
