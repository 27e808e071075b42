"""Imports run one way, so the source can be read layer by layer."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from helpers import ROOT

# Each may import only from itself and from those before it.
LAYERS = [
    "text",
    "optional",
    "autodiff",
    "nn",
    "envs",
    "rl",
    "diagnostics",
    "experiments",
    "plotting",
    "comparison",
    "cli",
]
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in ROOT.glob("tinygrad_pg/**/[!_]*.py")
}


def get_imports(module):
    """Return the full name of everything that `module` imports, even if only for annotations."""
    names = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names |= {source, *(f"{source}.{alias.name}" for alias in node.names)}
    return names


def get_layer_index(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_follow_layer_order_and_have_no_cycles():
    graph = {module: get_imports(module) & MODULE_PATHS.keys() for module in MODULE_PATHS}
    assert not [(a, b) for a in graph for b in graph[a] if get_layer_index(b) > get_layer_index(a)]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # raises on a cycle


def test_only_envs_imports_gymnasium():
    importers = {m for m in MODULE_PATHS if any(x.startswith("gymnasium") for x in get_imports(m))}
    assert {LAYERS[get_layer_index(module)] for module in importers} == {"envs"}
