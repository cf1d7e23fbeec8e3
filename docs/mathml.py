"""A MkDocs hook that turns the manual's LaTeX into MathML, which browsers draw without a script or a network."""

import html
import logging
import re

from latex2mathml.converter import convert

log = logging.getLogger("mkdocs.hooks.mathml")

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
"""How pymdownx.arithmatex marks a formula: as a span within a line, or as a div on a line of its own."""


def spaced(mathml):
    """Adds the spaces that TeX puts around a tilde, and between a function's name and an argument without brackets."""
    mathml = re.sub(r"<(mi|mo)>(~|&#x0007E;)</\1>", "<mo>&#x223C;</mo>", mathml)
    return re.sub(r"<mi>(log|exp)</mi>(?=<m(?:i|sub|sup|frac))", r'\g<0><mspace width="0.17em"/>', mathml)


def on_page_content(content, page, **_):
    def as_mathml(match):
        tag = match[1]
        latex = html.unescape(match[2])
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        # The converter copies what it does not understand. A warning fails the strict build.
        for unknown in re.findall(r"<mi>(\\\w+|&)</mi>", mathml):
            log.warning("%s: cannot render %s in the formula %s", page.file.src_uri, unknown, latex)
        return f'<{tag} class="formula">{spaced(mathml)}</{tag}>'

    return FORMULA.sub(as_mathml, content)
