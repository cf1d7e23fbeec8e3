"""Reading and writing XML."""

import io
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.io.formats.common import MAX_NESTING


def root_of(text: str, tag: str) -> Element:
    """The document, with tags in lower case and without namespaces. Entities are refused, and nothing is fetched."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    # The text is already decoded, and XMLBIF 0.2's declaration is not valid XML.
    events = iterparse(io.StringIO(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text, flags=re.I)), ("start", "end"))
    depth = 0
    try:
        for event, element in events:
            element.tag = element.tag.rpartition("}")[2].lower()
            depth += 1 if event == "start" else -1
            if depth > MAX_NESTING:
                raise TooLargeError(f"The elements are nested past the limit of {MAX_NESTING}.")
    except ElementTree.ParseError as error:
        raise JaxbnError(f"The XML is not well formed ({error}).") from None
    except DefusedXmlException:
        raise JaxbnError("The XML declares entities, which are not read; save it without them.") from None
    if element.tag != tag:
        raise JaxbnError(f"The XML is a <{element.tag[:40]}>, not a <{tag}>; check the file's extension.")
    return element


def texts(element: Element, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def child(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    element = ElementTree.SubElement(parent, tag, attributes)
    element.text = text
    return element


def document(root: Element) -> str:
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
