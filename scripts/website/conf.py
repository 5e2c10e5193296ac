"""Sphinx's settings. Nothing in the site may come from a network."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = html_title = "sparsewidgets"
extensions = ["myst_nb"]
myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 4
nb_execution_mode = "off"
html_theme = "furo"
html_static_path = ["static"]
html_css_files, html_js_files = ["live.css"], ["live.js"]
html_copy_source = html_show_copyright = False
html_math_renderer = "mathml"  # Sphinx's usual one fetches MathJax


def _formula(writer: HTML5Translator, node: nodes.Element) -> None:
    writer.body.append(convert(node.astext(), display="block" if isinstance(node, nodes.math_block) else "inline"))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_formula, None), (_formula, None))
