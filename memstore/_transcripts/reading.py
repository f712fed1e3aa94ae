"""Reads any supported file as the lines of a full export, checking each."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import fields
from itertools import chain
from typing import Any

import msgspec

from memstore._checks import check_count, check_name
from memstore._errors import IncompatibleData, InvalidArgument, InvalidMessage
from memstore._messages.blocks import Message, is_blank
from memstore._messages.validate import checked_native, prepare, to_json
from memstore._policy import Policy
from memstore._transcripts.claude_code import live_branch
from memstore._transcripts.codex import rollout
from memstore._transcripts.entries import aware
from memstore._transcripts.files import is_snapshot, reading
from memstore._transcripts.frameworks import langchain_messages, pydantic_ai_messages
from memstore._transcripts.lines import VERSION, End, EntryLine, Header, Line, SummaryLine
from memstore._transcripts.messages import messages_or_items, saved_messages
from memstore._transcripts.omissions import Omissions, warn
from memstore._transcripts.records import Record, Records
from memstore._transcripts.shapes import FORMATS, Shape, shape_of
from memstore._types import File


def read_messages(file: File, conversation: int | None = None) -> Iterator[Message]:
    """The Anthropic messages in a file of any supported format, without those that were retracted."""
    for line in read_lines(file, conversation, warn):
        if isinstance(line, EntryLine) and not line.retracted:
            yield line.message


def read_lines(
    file: File, conversation: int | None, warn: Callable[[str], object]
) -> Generator[Header | EntryLine | SummaryLine, None, None]:
    """Only a full export gives a header and summaries. At the end, `warn` is told what was left out."""
    if conversation is not None:
        check_count("conversation", conversation, 1)
    omissions, is_empty = Omissions(), True
    with reading(file) as opened:
        records = iter(Records(opened, conversation, warn, omissions))
        if first := next(records, None):
            for line in _lines(first, records, omissions, is_snapshot(file)):
                is_empty = False
                yield line
    if is_empty and (told := omissions.sentences()):
        raise InvalidArgument(f"nothing in the file can be imported: {'; '.join(told)}; {FORMATS}")
    for sentence in omissions.sentences():
        warn(sentence)


def _lines(
    first: Record, rest: Iterator[Record], omissions: Omissions, is_own: bool
) -> Iterator[Header | EntryLine | SummaryLine]:
    """The first object decides which reader gets the file. Each refuses a line that is not of its format."""
    records, shape = chain([first], rest), shape_of(first.value)
    if shape is Shape.EXPORT:
        yield from _export(first, rest)
    elif first.value.get("type") in ("entry", "end") and first.value.keys() & {"seq", "entries"}:
        raise InvalidMessage(f"{first.where} is from a full export whose first line is lost; export it again")
    elif shape in (Shape.MESSAGE, Shape.RESPONSES):
        yield from (saved_messages(records) if is_own else messages_or_items(records, omissions))
    elif shape is Shape.CODEX:
        yield from rollout(records, omissions)
    elif shape is Shape.LANGCHAIN:
        yield from langchain_messages(records, omissions)
    elif shape is Shape.PYDANTIC_AI:
        yield from pydantic_ai_messages(records, omissions)
    else:
        for record in live_branch(records, omissions):
            yield _checked(record, EntryLine)


def policy_of(header: Header) -> Policy:
    return Policy(**{f.name: header.policy[f.name] for f in fields(Policy) if f.name in header.policy})


def _checked(record: Record, kind: Any) -> Any:
    where, value = record
    plain, _ = to_json(value | {"message": None, "native": None}, where)
    try:
        line = msgspec.convert(plain, kind)
        _check_fields(line)
    except (msgspec.ValidationError, InvalidArgument) as error:
        raise InvalidMessage(f"{where} cannot be used: {error}") from None
    if isinstance(line, EntryLine):
        if not isinstance(value.get("message"), dict):
            raise InvalidMessage(f"{where} is an entry with no message")
        line.message = prepare(value["message"], None, where).message
        if kind is Line and value.get("native") is not None:
            line.native = checked_native(value["native"], where)
    return line


def _check_fields(line: Line) -> None:
    names: dict[str, Any] = {}
    if isinstance(line, Header):
        policy_of(line)
        names = {"id": line.id, "origin": line.origin}
        for name in line.pins:
            check_name("a pin's name", name)
        if any(is_blank(text) for text in (*line.pins.values(), line.reminder) if text is not None):
            raise InvalidArgument("a pin or the reminder is blank")
    elif isinstance(line, EntryLine):
        names = {"agent": line.agent, "speaker": line.speaker}
        line.when = line.when and aware(line.when)
        if line.mail is not None:
            for name in ("id", "sender", "to", "kind"):
                check_name(f"mail.{name}", line.mail.get(name))
    elif isinstance(line, SummaryLine) and is_blank(line.text):
        raise InvalidArgument("the summary is blank")
    for what, name in names.items():
        if name is not None:
            check_name(what, name)


def _export(first: Record, records: Iterator[Record]) -> Iterator[Header | EntryLine | SummaryLine]:
    version = first.value.get("version")
    if isinstance(version, int) and version > VERSION:
        raise IncompatibleData(
            f"the file is an export of version {version}, and this memstore reads version {VERSION}; "
            "upgrade memstore"
        )
    yield _checked(first, Header)
    entries = summaries = folded = 0
    for record in records:
        line = _checked(record, Line)
        if isinstance(line, EntryLine) and line.seq == entries:
            entries += 1
        elif isinstance(line, SummaryLine) and folded == line.start < line.end == entries:
            summaries, folded = summaries + 1, entries
        elif line == End(entries=entries, summaries=summaries):
            if extra := next(records, None):
                raise InvalidMessage(f"{extra.where} comes after the export's end; give each its own file")
            return
        else:
            raise InvalidMessage(
                f"{record.where} does not follow from the {entries:,} entries and {summaries:,} summaries "
                "before it, so lines were lost, added or moved; export the session again"
            )
        yield line
    raise InvalidMessage(
        f"the export is cut short: it stops after {entries:,} entries, with no end line; export it again"
    )
