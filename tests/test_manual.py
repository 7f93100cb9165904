"""The manual and the docstrings stay true to the code."""

import ast
import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "jaxinc").rglob("*.py"))
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


# The example of `crib_dataset` needs a render, so test_crib_data.py runs it.
WITH_EXAMPLES = [p for p in SOURCES if ">>> " in p.read_text("utf-8") and p.stem != "crib_tf"]


@pytest.mark.parametrize("name", list(map(module_name, WITH_EXAMPLES)))
def test_the_examples_in_docstrings_give_what_they_show(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_every_public_function_and_class_has_a_docstring():
    missing = [
        f"{module_name(path)}.{node.name}"
        for path in SOURCES
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
    ]
    assert not missing


def test_the_tables_of_settings_are_those_of_the_code():
    pages = dict(runpy.run_path(ROOT / "docs/settings_tables.py")["updated_pages"]())
    assert "| `random_features` | `4096` |" in pages[ROOT / "docs/settings.md"]
    stale = [page.name for page, text in pages.items() if text != page.read_text("utf-8")]
    assert not stale, "run `make docs`"


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for file, anchor in re.findall(
            r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
