"""This module reads and writes XML for the formats that use it."""

import io
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.tables.io.formats.common import MAX_NESTING


def root_of(text: str, tag: str) -> Element:
    """Parses a document whose root must be `tag`. Tags come back in lower case and without namespaces.

    Entities are refused, and nothing is fetched.
    """
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    # The <?xml ...> declaration is dropped, since the text is already decoded and XMLBIF 0.2's is not valid XML.
    text = re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text, flags=re.IGNORECASE)
    depth = 0
    try:
        for event, element in iterparse(io.StringIO(text), ("start", "end")):
            element.tag = element.tag.rpartition("}")[2].lower()
            depth += 1 if event == "start" else -1
            if depth > MAX_NESTING:
                raise TooLargeError(f"The elements are nested past the limit of {MAX_NESTING}.")
    except ElementTree.ParseError as error:
        raise JaxbnError(f"The XML is not well formed ({error}).") from None
    except DefusedXmlException:
        raise JaxbnError("The XML declares entities, which are not read; save it without them.") from None
    if element.tag != tag:  # The last event was the end of the root.
        raise JaxbnError(f"The XML is a <{element.tag[:40]}>, not a <{tag}>; check the file's extension.")
    return element


def texts(element: Element, *tags: str) -> list[str]:
    """Returns the texts of the element's children that have any of these tags."""
    return [(child.text or "").strip() for child in element if child.tag in tags]


def child(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    """Adds an element under `parent`, and returns it."""
    element = ElementTree.SubElement(parent, tag, attributes)
    element.text = text
    return element


def document(root: Element) -> str:
    """Returns the indented text of a whole XML file."""
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
