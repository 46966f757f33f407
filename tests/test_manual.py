"""Every command, option, Python name, script and link in the manual and the notebooks exists."""

import inspect
import json
import re
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest

import grsir
from grsir.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "notebooks/README.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("notebooks/*.ipynb")),
]
OPTION = r"(?<![\w-])(--[a-z][\w-]*|-[a-z]\b)"
CODE_BLOCK = r"```\w*\n(.*?)```"
LOGGER_NAMES = {"grsir.progress"}


def read_page(page):
    """Return a page, or a notebook, as Markdown."""
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return text
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return "\n".join(f"```\n{source}\n```" if cell_type == "code" else source for cell_type, source in cells)


def read_prose(page):
    return re.sub(CODE_BLOCK, "", read_page(page), flags=re.S)


def extract_code(page):
    """Return a page's code blocks and inline code."""
    matches = re.findall(rf"{CODE_BLOCK}|`([^`]+)`", read_page(page), re.S)
    return [block or " ".join(inline.split()) for block, inline in matches]


def list_options(*command_names):
    commands = [main, *(main.get_command(None, name) for name in command_names)]
    return {"-h", "--help", *(flag for command in commands for parameter in command.params for flag in parameter.opts)}


@cache
def list_script_options():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("scripts/**/*.py"))
    return set(re.findall(r'(?:add_argument|click\.option)\(\s*"(--[\w-]+)"', text))


def find_unknown_options(code):
    for name, arguments in re.findall(r"^(?:\S*/)?grsir +([a-z]+)([^#|\n]*)", code.replace("\\\n", " "), re.M):
        if name not in COMMANDS:
            yield f"grsir {name}"
        else:
            yield from (f"grsir {name} {flag}" for flag in set(re.findall(OPTION, arguments)) - list_options(name))
    if code.startswith("--"):  # an option by itself, in a sentence or a table
        yield from set(re.findall(OPTION, code)) - list_options(*COMMANDS) - list_script_options()


def find_unknown_python_names(code):
    names = re.findall(r"(?<![\w./-])(?:grsir|forward_models)(?:\.[A-Za-z_]\w*)+", code)
    for module, imported in re.findall(r"^from ((?:grsir|forward_models)\S*) import ([\w, ]+)", code, re.M):
        names += [f"{module}.{name}" for name in re.findall(r"\w+", imported)]
    for name in set(names) - LOGGER_NAMES:
        try:
            resolve_name(name)
        except (ImportError, AttributeError):
            yield name


def find_unknown_keywords(code):
    """Check the keywords of calls such as ``grsir.train(database, seed=1)``, and those after a signature's star."""
    for name, arguments in re.findall(r"(?:grsir\.|(?<![\w.]))(\w+)\(((?:[^()]|\([^()]*\))*)\)", code):
        if name in grsir.__all__:
            parameters = set(inspect.signature(getattr(grsir, name)).parameters)
            if parameters & {"options", "reading"}:  # these are forwarded
                parameters |= {*inspect.signature(grsir.map_cube).parameters}
                parameters |= {*inspect.signature(grsir.open_cube).parameters}
            outer_arguments = re.sub(r"\([^()]*\)", "", arguments)
            keywords = re.findall(r"(\w+)=", outer_arguments)
            keywords += re.findall(r", (\w+)", outer_arguments.partition("*")[2])
            yield from (f"{name}({keyword})" for keyword in keywords if keyword not in parameters)


def find_unknown_scripts(code):
    yield from (path for path in re.findall(r"(?<![\w/])scripts/[\w/]*(?:\.py)?", code) if not (ROOT / path).exists())


def find_unknown_names(page):
    checks = find_unknown_options, find_unknown_python_names, find_unknown_keywords, find_unknown_scripts
    return sorted({name for code in extract_code(page) for check in checks for name in check(code)})


def list_anchors(page):
    """Return the anchor of each heading, as GitHub and MyST derive it."""
    headings = re.findall(r"^#+ +(.+)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield link


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_page_names_exist(page):
    assert find_unknown_names(page) == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=format_page_id)
def test_page_links_resolve(page):
    assert list(find_broken_links(page)) == []


def test_api_reference_lists_every_public_name():
    text = (ROOT / "docs/api.rst").read_text(encoding="utf-8")
    assert set(re.findall(r"auto(?:function|class|exception):: (\w+)$", text, re.M)) == {*grsir.__all__} - {
        "__version__"
    }


def test_unknown_names_are_detected(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "Use `--gone`, `--seed 1`, `grsir.figures.maps.gone` or `train(database, *, seed, lost)`.\n"
        "```sh\ngrsir paint x\ngrsir map m.npz c.img -o m.tif \\\n  --ideal\nscripts/test\nscripts/gone.py\n```\n"
        "```python\nfrom grsir import GRSIR, Absent\ngrsir.write_map(m, c, f(x=1), scale=2, colour=3)\n```\n"
    )
    assert find_unknown_names(page) == [
        "--gone",
        "grsir map --ideal",
        "grsir paint",
        "grsir.Absent",
        "grsir.figures.maps.gone",
        "scripts/gone.py",
        "train(lost)",
        "write_map(colour)",
    ]


def test_broken_links_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("## Options of `map`\n```sh\n# a comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Title\n[a](other.md#options-of-map) [b](#title) [c](gone.md) [d](other.md#a-comment) [e](#gone)\n"
    )
    assert list(find_broken_links(page)) == ["gone.md", "other.md#a-comment", "#gone"]
