"""No modules import each other, even for types alone or inside a function."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bayesformula

ROOT = Path(bayesformula.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import."
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_the_imports_have_no_cycle():
    graph = {name: set(imported_by(path)) for name, path in MODULES.items()}
    assert "bayesformula.posterior.loo" in graph["bayesformula.posterior.base"]
    TopologicalSorter(graph).prepare()  # its CycleError names the modules
