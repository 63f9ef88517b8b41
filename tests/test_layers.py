"""The package has the shape that docs/architecture.md describes."""

import ast
import inspect
from graphlib import TopologicalSorter

import pytest

import sverify_cli
from tests.support import ROOT

LAYERS = [
    {"__main__"},
    {"cli"},
    {"project"},
    {"static_source"},
    {"operations"},
    {"connectors", "connectors.database.publish"},
    {"contracts"},
    {"rules"},
    {"reports"},
    {"compare"},
    {"store", "sql"},
    {"formats"},
    # A database is read as a file is, so its sessions are below the formats.
    {"connectors.database", "connectors.sqlite", "connectors.postgresql"},
    {"values"},
    {"locations"},
    {"rows"},
    {"errors", "events", "parallel", "words"},
]
PACKAGE = ROOT / "sverify_cli"
TREES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(file.read_text())
    for file in PACKAGE.rglob("*.py")
    if file != PACKAGE / "__init__.py"
}


def imports(module):
    """Those inside functions and those for type checking count too."""
    named = {
        name.removeprefix("sverify_cli.")
        for node in ast.walk(TREES[module])
        if isinstance(node, ast.ImportFrom)
        for name in (node.module, *(f"{node.module}.{each.name}" for each in node.names))
        if name.startswith("sverify_cli.")
    }
    return named & TREES.keys()


def package(module):
    return module.partition(".")[0]


def rank(module):
    """That of the most particular name which covers it."""
    ranks = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    return ranks[max((name for name in ranks if f"{module}.".startswith(f"{name}.")), key=len)]


def test_imports_run_downwards():
    upward = [
        (module, other)
        for module in TREES
        for other in imports(module)
        if rank(other) < rank(module) or (rank(other) == rank(module) and package(other) != package(module))
    ]
    assert upward == []


def test_no_import_circles():
    assert set(TopologicalSorter({module: imports(module) for module in TREES}).static_order()) == TREES.keys()


@pytest.mark.parametrize("layer", ["cli", "compare"])
def test_it_knows_nothing_of_the_store(layer):
    for module in (module for module in TREES if package(module) == layer):
        assert "store" not in map(package, imports(module)), module
        assert not {"store", "entry"} & {getattr(node, "attr", None) for node in ast.walk(TREES[module])}, module


def test_only_the_listener_is_process_wide():
    stateful = [module for module, tree in TREES.items() if any(isinstance(n, ast.Global) for n in ast.walk(tree))]
    assert stateful == ["events"]


@pytest.mark.parametrize("name", sorted(set(sverify_cli.__all__) - {"CONTRACT_FORMAT"}))
def test_every_public_name_has_a_docstring(name):
    public = getattr(sverify_cli, name)
    assert not public.__doc__.startswith(f"{name}("), "this is the one that `dataclass` makes up"
    members = inspect.getmembers(public, lambda member: inspect.isroutine(member) or isinstance(member, property))
    assert [each for each, member in members if not each.startswith("_") and not inspect.getdoc(member)] == []
