"""Writes the fields of each block from the installed anthropic SDK: `python scripts/block_shapes.py`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from anthropic.types import ContentBlockParam
from anthropic.types.beta import BetaContentBlockParam, BetaMessageParam
from typing_extensions import get_type_hints, is_typeddict

FILE = Path(__file__).parents[1] / "memstore" / "_context" / "repair" / "shapes.json"
_NAMES = {str: "string", int: "integer", bool: "boolean", NoneType: "null", dict: "object", object: "any"}


def _members(hint: Any) -> Iterator[Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType, Required, Annotated):
        for member in arguments[:1] if origin is Annotated else arguments:
            yield from _members(member)
    else:
        yield hint


def _json_type(hint: Any) -> str:
    origin = get_origin(hint) or hint
    if origin is Literal:
        return _NAMES[type(get_args(hint)[0])]
    return (
        "object"
        if is_typeddict(hint)
        else "array"
        if origin in (Iterable, Sequence, list)
        else _NAMES[origin]
    )


def _typed_dicts(hint: Any) -> Iterator[dict[str, Any]]:
    """The fields of each object that a value of this type may be, or be a list of."""
    for member in _members(hint):
        if is_typeddict(member):
            yield get_type_hints(member, include_extras=True)
        elif get_origin(member) in (Iterable, Sequence, list):
            yield from _typed_dicts(get_args(member)[0])


def _kind(fields: dict[str, Any]) -> str:
    return str(get_args(next(_members(fields["type"])))[0])


def _table(objects: Iterable[dict[str, Any]]) -> dict[str, dict[str, str]]:
    """By `type`, the JSON types of each field. The name of one that may be absent ends in `?`."""
    table: dict[str, dict[str, str]] = {}
    for fields in objects:
        table.setdefault(_kind(fields), {}).update(
            (
                name if get_origin(hint) is Required else f"{name}?",
                " ".join(sorted({*map(_json_type, _members(hint))})),
            )
            for name, hint in sorted(fields.items())
            if name != "type"
        )
    return dict(sorted(table.items()))


def shapes() -> dict[str, dict[str, dict[str, str]]]:
    def inside(parents: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
        return [inner for fields in parents if name in fields for inner in _typed_dicts(fields[name])]

    blocks = [*_typed_dicts(ContentBlockParam), *_typed_dicts(BetaContentBlockParam)]
    blocks += inside([*_typed_dicts(BetaMessageParam)], "content")
    blocks += inside([fields for fields in blocks if _kind(fields) == "tool_result"], "content")
    by_server = [fields for fields in blocks if _kind(fields).endswith("_tool_result")]
    return {
        "blocks": _table(blocks),
        "citations": _table(inside([fields for fields in blocks if _kind(fields) == "text"], "citations")),
        "outcomes": _table(
            inside([fields for fields in by_server if _kind(fields) != "mcp_tool_result"], "content")
        ),
    }


def text() -> str:
    """JSON with a line for each type."""
    sections = [
        f' "{section}": {{\n'
        + ",\n".join(f'  "{kind}": {json.dumps(fields)}' for kind, fields in table.items())
        + "\n }"
        for section, table in shapes().items()
    ]
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    FILE.write_text(text(), encoding="utf-8")
