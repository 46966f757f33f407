"""The Sphinx configuration of the documentation site, which scripts/build_docs builds.

The source directory is the root of the repository, so that the pages' relative links work both as plain Markdown and
in the site. Whatever only Sphinx understands is added here, as each page is read.
"""

import base64
import os
import re
import shutil
from pathlib import Path

import nbformat
from pygments.lexers import TextLexer
from sphinx.errors import ExtensionError

from grsir import __version__

project = "grsir"
release = __version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/*.rst", "notebooks/*"]
exclude_patterns = [".*", "build"]

smartquotes = False  # which would turn the -- of an option into a dash
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]

# A notebook that raises fails the build. Without MPLBACKEND, its kernel draws inline.
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_merge_streams = True
os.environ.pop("MPLBACKEND", None)

default_role = "code"  # docstrings quote names in single backticks
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # which would repeat a description that several parameters share
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"grsir {release}"
html_static_path = ["_static"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False

NAVIGATION = {
    "Getting started": ["docs/tutorial", "docs/laboratory", "notebooks/README"],
    "User guide": ["docs/maps", "docs/diagnostics", "docs/archives", "docs/grsir-estimator", "docs/spcr"],
    "Reference": [
        *("docs/commands", "docs/python", "docs/api", "docs/recipes"),
        *("docs/formats", "docs/missions", "docs/tables"),
    ],
    "Method and evidence": ["docs/method", "docs/physics", "docs/validation", "docs/performance", "docs/limits"],
    "Project": ["CHANGELOG", "CONTRIBUTING", "docs/architecture"],
}
GALLERY = "notebooks/README"
GALLERY_HEADING = re.compile(r"^## \[(?P<title>.+)\]\((?P<name>\w+)\.ipynb\)$", re.MULTILINE)
THUMBNAIL = r'\g<0>\n\n<a href="\g<name>.html"><img src="\g<name>.png" alt="\g<title>" style="max-height: 16em"></a>'


def format_toctree(documents, caption=""):
    options = ":hidden:\n" + (f":caption: {caption}\n" if caption else "")
    return "\n\n```{toctree}\n" + options + "\n" + "\n".join(documents) + "\n```\n"


def adapt_page(app, document, source):
    """Add the navigation and the gallery's thumbnails, and point links to the notebooks' directory at the gallery."""
    text = re.sub(r"\]\(((?:\.\./)?notebooks)/?\)", r"](\1/README.md)", source[0])
    if document == root_doc:
        text += "".join(format_toctree(documents, caption) for caption, documents in NAVIGATION.items())
    elif document == GALLERY:
        names = [heading["name"] for heading in GALLERY_HEADING.finditer(text)]
        text = GALLERY_HEADING.sub(THUMBNAIL, text) + format_toctree(names)
    source[0] = text


def write_thumbnails(app, error):
    """Save the figure of the cell tagged "thumbnail" in each executed notebook."""
    if error or app.config.nb_execution_mode == "off":
        return
    for path in Path(app.srcdir).glob("notebooks/*.ipynb"):
        notebook = nbformat.read(Path(app.env.mystnb_config.output_folder, "notebooks", path.name), as_version=4)
        cells = [cell for cell in notebook.cells if "thumbnail" in cell.metadata.get("tags", ())]
        images = [output.data["image/png"] for cell in cells for output in cell.outputs if has_image(output)]
        if not images:
            raise ExtensionError(f'{path.name} needs a cell that is tagged "thumbnail" and draws a figure.')
        Path(app.outdir, "notebooks", f"{path.stem}.png").write_bytes(base64.b64decode(images[0]))


def has_image(output):
    return "image/png" in output.get("data", {})


def write_index_page(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.add_lexer("csv", TextLexer)  # Pygments has none
    app.connect("source-read", adapt_page)
    app.connect("build-finished", write_thumbnails)
    app.connect("build-finished", write_index_page)
