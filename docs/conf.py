"""Sphinx's settings. The API pages document the installed package."""

import dostk

project = "dostk"
release = dostk.__version__
author = copyright = "The dostk developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
