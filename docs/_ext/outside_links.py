"""Links to the parts of the repository that are not pages of the site.

MyST offers any other file as a download. It takes a Markdown file outside docs/ for a missing page,
and cannot link to a folder. Here the first becomes a download too, and the second plain text.
"""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata


def relink(app: Sphinx, doctree: nodes.document) -> None:
    folder = app.env.doc2path(app.env.docname).parent
    for link in list(doctree.findall(addnodes.pending_xref)):
        if link["reftype"] != "myst":
            continue
        target = link["reftarget"]
        if link["refdomain"] != "doc":
            if target and (folder / target).is_dir():
                link.replace_self(nodes.inline("", "", *link[0].children))
            continue
        page = (app.srcdir / f"{target}.md").resolve()
        if not page.is_relative_to(app.srcdir):
            path = Path("..", page.relative_to(app.srcdir.parent)).as_posix()
            link.replace_self(
                addnodes.download_reference("", "", *link.children, reftarget=f"/{path}")
            )


def setup(app: Sphinx) -> ExtensionMetadata:
    # Sphinx collects the downloads at the default priority of 500.
    app.connect("doctree-read", relink, priority=400)
    return {"parallel_read_safe": True}
