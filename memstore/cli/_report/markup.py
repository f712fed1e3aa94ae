"""The page is built as a tree, in which a string can only be text. No markup is ever put together by hand."""

from collections.abc import Iterable
from typing import TypeAlias
from xml.etree.ElementTree import Element

from memstore._admin.findings import memstore_command
from memstore.cli._output import printable

Child: TypeAlias = "Element | str | Iterable[Child] | None"


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`name` may have classes, as in "p.note". An attribute's `_` is written as `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), printable(value) if isinstance(value, str) else f"{value:.5g}")
    _fill(element, children)
    return element


def _fill(element: Element, child: Child) -> None:
    if isinstance(child, Element):
        element.append(child)
    elif isinstance(child, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(child)
    elif isinstance(child, str):
        element.text = (element.text or "") + printable(child)
    elif child is not None:
        for each in child:
            _fill(element, each)


def span(start: int, stop: int) -> str:
    return f"#{start}" if stop - start == 1 else f"#{start} to #{stop - 1}"


def command(name: str, session_id: str, *options: str) -> Element:
    return tag("code", memstore_command(name, session_id, *options)[1:-1])
