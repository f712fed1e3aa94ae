"""Reads any supported file as the lines of a full export, checking each."""

import reprlib
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import fields
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import msgspec

from memstore._checks import check_count, check_name
from memstore._errors import IncompatibleData, InvalidArgument, InvalidMessage
from memstore._formats.chat import to_anthropic
from memstore._messages.blocks import Message, is_blank
from memstore._messages.validate import checked_native, prepare, to_json
from memstore._policy import Policy
from memstore._transcripts.claude_code import live_branch
from memstore._transcripts.files import reading
from memstore._transcripts.lines import FORMAT, VERSION, End, EntryLine, Header, Line, SummaryLine
from memstore._transcripts.records import Record, Records
from memstore._types import File

FORMATS = "memstore reads its own exports, Anthropic, OpenAI and ShareGPT messages, and Claude Code's JSONL"


def read_messages(file: File, conversation: int | None = None) -> Iterator[Message]:
    """The Anthropic messages in a file of any supported format, without those that were retracted."""
    for line in read_lines(file, conversation, warnings.warn):
        if isinstance(line, EntryLine) and not line.retracted:
            yield line.message


def read_lines(
    file: File, conversation: int | None, warn: Callable[[str], object]
) -> Generator[Header | EntryLine | SummaryLine, None, None]:
    """The first object decides the format. Only a full export gives a header and summaries."""
    if conversation is not None:
        check_count("conversation", conversation, 1)
    with reading(file) as opened:
        rest = iter(Records(opened, conversation, warn))
        if (first := next(rest, None)) is None:
            return
        records = chain([first], rest)
        if first.value.get("format") == FORMAT:
            yield from _export(first, rest)
        elif "role" in first.value or "from" in first.value or first.value.keys() == {"content"}:
            for where, value in records:
                message = prepare(to_anthropic(value, where), None, where).message
                yield EntryLine(message=message, when=_time_in(value), speaker=_speaker_in(value))
        elif first.value.get("type") in ("entry", "end"):
            raise InvalidMessage(
                f"{first.where} is from a full export whose first line is lost; export it again"
            )
        elif "type" in first.value:
            for where, value in live_branch(records):
                yield _checked(Record(where, value), EntryLine)
        else:
            names = reprlib.repr(list(first.value))
            raise InvalidMessage(f"{first.where} has no role, only the fields {names}; {FORMATS}")


def _aware(moment: datetime) -> datetime:
    """A file may come from anywhere, so a time with no zone is taken as UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _time_in(message: dict[str, Any]) -> datetime | None:
    """ISO 8601, or Unix seconds or milliseconds. Anything else stays only in the message."""
    for given in map(message.get, ("when", "timestamp", "created_at", "create_time")):
        with suppress(TypeError, ValueError, OverflowError, OSError):
            if isinstance(given, str):
                return _aware(datetime.fromisoformat(given.strip()))
            if isinstance(given, int | float) and not isinstance(given, bool):
                return datetime.fromtimestamp(given / 1000 if given > 1e11 else given, UTC)
    return None


def _speaker_in(message: dict[str, Any]) -> str | None:
    """The `name` of a tool's result is its function's."""
    with suppress(InvalidArgument):
        if str(message.get("role")).strip().lower() not in ("tool", "function"):
            return check_name("the speaker", message.get("speaker") or message.get("name"))
    return None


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
        line.when = line.when and _aware(line.when)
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
