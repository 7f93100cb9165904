"""The benchmarks and the examples show what anyone can do, so they take only public names."""

import ast
import importlib
from pathlib import Path
from types import ModuleType

import pytest

import jaxinc

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(path for name in ("benchmarks", "examples") for path in (ROOT / name).glob("*.py"))
MODULES = {  # that the manual names, beside those in a package's `__all__`
    "jaxinc.classify.learner",
    "jaxinc.classify.method",
    "jaxinc.data.crib_tfds",
    "jaxinc.detect.methods",
}


def is_public(dotted):
    """Each step is in its package's `__all__`, or has no underscore in a module without one."""
    parent = jaxinc
    for name in dotted.split(".")[1:]:
        if not isinstance(parent, ModuleType):
            break
        if (path := f"{parent.__name__}.{name}") in MODULES:
            parent = importlib.import_module(path)
        elif name in getattr(parent, "__all__", dir(parent)) and not name.startswith("_"):
            parent = getattr(parent, name)
        else:
            return False
    return True


def names_used(source):
    """The dotted names in jaxinc that `source` imports, or reaches from what it imports."""
    tree, bound = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            bound |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    names = set(bound.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if all(map(str.isidentifier, rest.split("."))):
                names.add(f"{bound.get(first, first)}.{rest}")
    return {name for name in names if name.partition(".")[0] == "jaxinc"}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_script_uses_only_public_names(script):
    assert [name for name in names_used(script.read_text("utf-8")) if not is_public(name)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from jaxinc.nn.cpu.pool import cpu_pool",
        "import jaxinc.core.driver",
        "from jaxinc import detect; detect.inference.detect",
        "from jaxinc.classify.losses import _log_softmax",
    ],
)
def test_a_private_name_is_noticed(source):
    assert not all(map(is_public, names_used(source)))
