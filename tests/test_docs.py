"""Every snippet of the README and the manual runs, and the reference is complete."""

import re
from importlib import import_module
from pathlib import Path

import pytest

import skcredal

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("doc/*.md")))
    if SNIPPET.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "snippet"}
    for code in SNIPPET.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)


def test_reference_lists_every_public_name():
    listed = {
        name.split(".")[-1] for name in (ROOT / "doc/api.rst").read_text().split()
    }
    modules = [
        import_module(f"skcredal.{name}")
        for name in (
            "active",
            "calibration",
            "credal",
            "crenet",
            "metrics",
            "onnx",
            "plot",
            "shift",
        )
    ]
    for module in (skcredal, *modules):
        assert {
            name for name in module.__all__ if callable(getattr(module, name))
        } <= listed
