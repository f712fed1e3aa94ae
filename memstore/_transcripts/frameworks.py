"""Messages that LangChain and Pydantic AI have serialised, stored as their adapters would store them."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, cast

from memstore._messages.validate import Translated, to_json
from memstore._transcripts.entries import entry_for, speaker_in, time_in
from memstore._transcripts.foreign import check_fields
from memstore._transcripts.lines import EntryLine
from memstore._transcripts.omissions import ARTIFACTS, INSTRUCTIONS, Omissions
from memstore._transcripts.records import Record
from memstore._transcripts.shapes import Shape, out_of_place, shape_of

_LANGCHAIN_FIELDS = frozenset(
    """content additional_kwargs response_metadata usage_metadata tool_calls invalid_tool_calls
    tool_call_chunks artifact role""".split()  # noqa: SIM905 - a long list reads better so.
)


def _required(record: Record, shape: Shape) -> Record:
    if shape_of(record.value) is not shape:
        raise out_of_place(record)
    return record


def _translated(value: dict[str, Any], where: str, adapter: str) -> list[Translated]:
    """An adapter is found by name, since it needs its framework. Without that it raises `MissingExtra`."""
    module = import_module(f"memstore.integrations.{adapter}._translate")
    from_file = cast(Callable[[dict[str, Any], str], list[Translated]], module.from_file)
    return from_file(to_json(value, where)[0], where)


def langchain_messages(records: Iterable[Record], omissions: Omissions) -> Iterator[EntryLine]:
    for record in records:
        where, value = _required(record, Shape.LANGCHAIN)
        translated = _translated(value, where, "langchain")
        fields = value["kwargs"] if "lc" in value else value if "content" in value else value["data"]
        check_fields(Record(where, fields), _LANGCHAIN_FIELDS, omissions)
        omissions.add(ARTIFACTS, fields.get("artifact") is not None)
        for name in ("function_call", "audio", "refusal"):
            omissions.field(f"additional_kwargs.{name}", (fields.get("additional_kwargs") or {}).get(name))
        is_a_result = "tool_call_id" in fields or fields.get("type", value["type"]) == "function"
        for each in translated:
            yield entry_for(each, where, time_in(fields), None if is_a_result else speaker_in(fields))


def pydantic_ai_messages(records: Iterable[Record], omissions: Omissions) -> Iterator[EntryLine]:
    for record in records:
        where, value = _required(record, Shape.PYDANTIC_AI)
        parts = [part if isinstance(part, dict) else {} for part in value["parts"]]
        when = next(filter(None, map(time_in, (value, *parts))), None)
        # Pydantic AI would fill in the present time, and a repeated import would then not be known.
        default = {"timestamp": when.isoformat() if when else 0}
        dated = (default if value["kind"] == "response" else {}) | value
        dated["parts"] = [default | part for part in parts]
        for each in _translated(dated, where, "pydantic_ai"):
            yield entry_for(each, where, when)
        is_system = [part.get("part_kind") == "system-prompt" for part in parts]
        omissions.add(
            INSTRUCTIONS, bool(value.get("instructions")) or (any(is_system) and not all(is_system))
        )
