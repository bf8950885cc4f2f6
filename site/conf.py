"""Sphinx's settings. Mathematics becomes MathML here, so a page loads nothing from elsewhere."""

import re
from importlib.metadata import version as version_of
from typing import Any

from docutils import nodes
from math_core import LatexError, LatexToMathML
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

project = html_title = "latentbn"
release = version_of(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc, source_suffix = "README", ".md"
include_patterns = ["*.md", "docs/*.md", "notebooks/*.md", "data/README.md"]
smartquotes = False

myst_enable_extensions = ["dollarmath", "html_image"]
myst_dmath_double_inline = True
myst_heading_anchors = 4  # GitHub's anchors, so that one link serves both

default_role = "code"
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_mock_imports = ["art", "keras", "tensorflow"]  # They are slow to load.
napoleon_use_ivar = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path, html_css_files = ["static"], ["style.css"]
html_js_files = ["tables.js"]
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_use_index = False

ARRAY_LIKE = re.compile(r"[~\w.]*Buffer \|.*?_NestedSequence\[[^][]*\bstr\b[^][]*\]")
CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)


def write_mathml(writer: Any, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    try:
        mathml = CONVERTER.convert_with_local_state(node.astext(), displaystyle=is_block)
        writer.body.append(f'<div class="formula">{mathml}</div>' if is_block else mathml)
    except LatexError as error:
        getLogger(__name__).warning("%s: %s", node.astext(), error, location=node)
    raise nodes.SkipNode


def skip_foreign(app: Sphinx, kind: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leave out what a class inherits from another package."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return None if home.startswith(project) else True


def with_short_types(*about: Any) -> tuple[str | None, str | None]:
    """Python keeps the long union behind NumPy's `ArrayLike`, and not its name."""
    signature, result = (it and ARRAY_LIKE.sub("ArrayLike", it) for it in about[-2:])
    return signature, result


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-skip-member", skip_foreign)
    app.connect("autodoc-process-signature", with_short_types)
