"""Sphinx's settings. `sphinx-build -W docs build/site` builds the manual as a site, offline."""

import gc
import sys
import tomllib
from pathlib import Path

from sphinx.util.logging import getLogger

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS / "_ext"), str(DOCS.parent)]
# The build is short and keeps most of what it makes, so looking for garbage only slows it.
gc.disable()

project = html_title = "cirl"
release = tomllib.loads((DOCS.parent / "pyproject.toml").read_text("utf-8"))["project"]["version"]

extensions = ["myst_parser", "api_pages", "outside_links"]
# A link to a missing page, heading or public name is a warning, which `-W` makes an error.
nitpicky = True
myst_heading_anchors = 6
# The glob that ends each list in index.md matches nothing once every page has its place.
# Sphinx gives that warning no type, so `suppress_warnings` cannot name it.
getLogger("sphinx.directives.other").logger.addFilter(
    lambda record: getattr(record, "subtype", None) != "empty_glob"
)
# Quotation marks and the dashes of flags stay as they were typed, as they do on GitHub.
smartquotes = False

maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False
