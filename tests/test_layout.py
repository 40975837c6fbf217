"""Imports point one way, and docstrings name the arguments that exist."""

import ast
import inspect
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skcredal

PACKAGE = Path(skcredal.__file__).parent
# A part may import only those after it. The map in doc/contributing.md agrees.
PARTS = [
    "",
    "_migrations",
    "plot",
    "onnx",
    "active",
    "shift",
    "decision",
    "calibration",
    "calibration._core",
    "calibration._solvers",
    "crenet",
    "novelty",
    "metrics",
    "credal",
    "_meta",
    "_utils",
]
HEAVY = {
    "torch": "crenet",
    "skorch": "crenet",
    "matplotlib": "plot",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "skl2onnx": "onnx",
    "cvxpy": "credal._polytope",
}
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Yield what a module imports, also inside functions and for type checking."""
    path = FILES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                name = f"{source}.{alias.name}"
                is_outside = not source.startswith("skcredal")
                yield name if name in FILES or is_outside else source


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def is_in(module, part):
    return f"{module}.".startswith(f"skcredal.{part}.")


def level(module):
    parts = [part for part in PARTS if is_in(module, part)]
    assert parts or module == "skcredal", f"{module} has no place in the layout"
    return PARTS.index(max(parts, key=len, default=""))


def test_there_is_no_import_circle():
    graph = {module: names & set(FILES) for module, names in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_imports_point_down():
    upwards = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names & set(FILES)
        if level(name) < level(module)
    ]
    assert not upwards


def test_each_heavy_package_has_one_home():
    strays = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if (home := HEAVY.get(name.partition(".")[0])) and not is_in(module, home)
    ]
    assert not strays


def test_private_names_of_scikit_learn_are_imported_once():
    users = {
        module
        for module, names in IMPORTS.items()
        if any(name.startswith("sklearn") and "._" in name for name in names)
    }
    assert users == {"skcredal._utils.sklearn_compat"}


def public_objects():
    modules = [import_module(name) for name in FILES if "._" not in name]
    found = {getattr(m, name) for m in modules for name in m.__all__}
    # These are made by other calls.
    found -= {skcredal.CredalPolytope, skcredal.credal.Uncertainty}
    return sorted(filter(callable, found), key=lambda item: item.__name__)


@pytest.mark.parametrize("item", public_objects(), ids=lambda item: item.__name__)
def test_docstrings_match_signatures(item):
    docscrape = pytest.importorskip("numpydoc.docscrape")
    entries = docscrape.NumpyDocString(inspect.getdoc(item))["Parameters"]
    documented = {n.strip(" *") for entry in entries for n in entry.name.split(",")}
    assert documented == set(inspect.signature(item).parameters)
