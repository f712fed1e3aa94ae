"""Lists of messages: Anthropic's, OpenAI's chat messages, ShareGPT's, and Responses items."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from memstore._formats.chat import to_anthropic
from memstore._transcripts.entries import entry_for, is_a_result, item_entry, speaker_in, time_in
from memstore._transcripts.foreign import check_blocks, check_fields
from memstore._transcripts.lines import EntryLine
from memstore._transcripts.omissions import Omissions
from memstore._transcripts.records import Record, Waiting
from memstore._transcripts.shapes import Shape, is_responses_item, out_of_place, shape_of

_CHAT_FIELDS = frozenset(
    {"role", "content", "clear_at", "tool_calls", "function_call", "refusal", "audio", "parsed"}
    | {"reasoning", "reasoning_content", "reasoning_details"}  # Stored and private, like Claude's thinking.
)
_SHAREGPT_FIELDS = frozenset({"from", "value", "content"})
_ITEM_FIELDS = frozenset({"type", "role", "content", "id", "status", "phase", "provider_data"})
_ITEM_ROLES = ("user", "assistant", "system", "developer")
_ITEM_TEXTS = ("input_text", "output_text")
_ITEM_MEDIA = ("input_image", "input_file", "input_video")
_ITEM_PARTS = (*_ITEM_TEXTS, *_ITEM_MEDIA, "text", "refusal", "input_audio")


def messages_or_items(records: Iterator[Record], omissions: Omissions) -> Iterator[EntryLine]:
    """A message of text may be a chat message or a Responses item, so it waits for one that tells."""
    with closing(Waiting()) as waiting:
        are_items, like_chat, telling = False, False, []
        for record in records:
            value, parts = record.value, _part_types(record.value)
            if is_responses_item(value) or (may_be_an_item(value) and any(k in _ITEM_MEDIA for k in parts)):
                are_items, telling = True, [record]
                break
            if not may_be_an_item(value):
                are_items, telling = False, [record]
                break
            has_item_text = any(kind in _ITEM_TEXTS for kind in parts)
            is_plain = value.keys() <= _ITEM_FIELDS and isinstance(value.get("content"), str)
            like_chat |= not (is_plain or has_item_text) or bool(speaker_in(value))
            are_items = (are_items or has_item_text) and not like_chat
            waiting.add(record)
        read = _item if are_items else _message
        for record in chain(waiting, telling, records):
            yield read(record, omissions)


def saved_messages(records: Iterable[Record]) -> Iterator[EntryLine]:
    """A snapshot holds whatever `append` takes, other programs' blocks and fields included."""
    return map(_entry, records)


def _part_types(message: dict[str, Any]) -> list[Any]:
    parts = message.get("content")
    return (
        [part.get("type") if isinstance(part, dict) else None for part in parts]
        if isinstance(parts, list)
        else []
    )


def may_be_an_item(message: dict[str, Any]) -> bool:
    """Whether the Responses API could take it as a message."""
    return (
        message.get("role") in _ITEM_ROLES
        and isinstance(message.get("content"), str | list)
        and not (message.get("tool_calls") or message.get("function_call"))
        and all(kind in _ITEM_PARTS for kind in _part_types(message))
    )


def _item(record: Record, omissions: Omissions) -> EntryLine:
    (where, item), speaker = record, None
    if may_be_an_item(item):
        speaker = speaker_in(item)
        check_fields(record, _ITEM_FIELDS, omissions)
        item = {name: value for name, value in item.items() if name in _ITEM_FIELDS}
    elif not is_responses_item(item):
        raise out_of_place(record)
    return item_entry(Record(where, item), time_in(record.value), speaker)


def _message(record: Record, omissions: Omissions) -> EntryLine:
    where, value = record
    if shape_of(value) is not Shape.MESSAGE:
        raise out_of_place(record)
    if "role" in value:
        message, read = value, _CHAT_FIELDS
    else:
        message, read = value | {"content": value["value"]}, _SHAREGPT_FIELDS
    check_fields(Record(where, message), read, omissions)
    if not (is_a_result(value) and (value.get("tool_call_id") or value.get("name"))):  # That holds any JSON.
        check_blocks(where, message, omissions)
    return _entry(record)


def _entry(record: Record) -> EntryLine:
    where, value = record
    return entry_for(to_anthropic(value, where), where, time_in(value), speaker_in(value))
