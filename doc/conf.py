"""Sphinx configuration."""

import skcredal

project = "skcredal"
copyright = "2026, the skcredal developers"
release = skcredal.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
html_theme = "furo"
html_title = "skcredal"
default_role = "literal"

myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"(plot_\w+|quickstart)\.py$",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "capture_repr": (),
    "download_all_examples": False,
}


def skip_inherited_plumbing(app, what, name, obj, skip, options):
    """Leave scikit-learn's generic methods to its own documentation."""
    is_generic = name in ("get_metadata_routing", "get_params", "score", "set_params")
    return True if is_generic or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_plumbing)
