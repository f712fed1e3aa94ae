"""A transcript, read and checked to its end, and laid out as Redis will hold it.

It waits in scratch files. So a bad file never reaches Redis, and nor does a repeat.
"""

import secrets
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from typing import IO, Any

import msgspec

from memstore._context.fit.layout import summary_item
from memstore._messages.blocks import is_prompt
from memstore._messages.plain import seal_to_store
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import encode, hidden_tokens
from memstore._redis.loader import MOST_READERS
from memstore._redis.rows import Row
from memstore._sessions.handle import reader_name
from memstore._transcripts.files import scratch_file
from memstore._transcripts.lines import ROW_FIELDS, EntryLine, Header, SummaryLine
from memstore._values import Summary

_BATCH_BYTES = 2**20
_BATCH_LINES = 1000  # A script cannot push 8,000 values at once.


class Content:
    """A digest of entries. It leaves their times out, since most formats have none."""

    def __init__(self) -> None:
        self._digest = blake2b(digest_size=16)
        self.labels = blake2b(digest_size=16)
        """A digest of what a caller said about them, which does not make them other entries."""

    def add(self, row: Row, retracted: bool) -> None:
        self._digest.update(msgspec.json.encode((row.agent, row.message, retracted), order="sorted"))
        if row.when or row.speaker or row.meta is not None:
            self.labels.update(
                msgspec.json.encode((row.seq, row.when, row.speaker, row.meta), order="sorted")
            )
        if row.native:
            self._digest.update(msgspec.json.encode(row.native, order="sorted"))

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()


def _next_batch(file: IO[bytes]) -> list[bytes]:
    batch, size = [], 0
    for line in islice(file, _BATCH_LINES):
        batch.append(line[:-1])
        if (size := size + len(line)) >= _BATCH_BYTES:
            break
    return batch


class Spool:
    """Takes a file's lines, and then gives its rows and summaries in batches."""

    def __init__(self, now: float) -> None:
        self._now, self._writer = now, secrets.token_urlsafe(9)
        self._rows, self._summaries = scratch_file(), scratch_file()
        self.content = Content()
        self.header: Header | None = None
        self.count = self._total = self._live = self._live_tokens = 0
        self._prompt = -1
        self._first_mail = 0
        self._last_mails: dict[str, int] = {}

    @property
    def own_id(self) -> str:
        """An export's is the one that it had. Any other file is named by its content."""
        return self.header.id if self.header else f"import-{self.content.digest[:16]}"

    def take_some(self, lines: Iterator[Header | EntryLine | SummaryLine]) -> bool:
        """Whether there may be more. Short steps let an asyncio caller be cancelled."""
        limit = self._rows.tell() + _BATCH_BYTES
        for line in lines:
            if isinstance(line, Header):
                self.header = line
            elif isinstance(line, SummaryLine):
                self._take_summary(line)
            else:
                self._take_entry(line)
            if self._rows.tell() >= limit:
                return True
        return False

    def _take_entry(self, line: EntryLine) -> None:
        erased = line.erased_tokens if line.redacted else None
        tokens = erased or estimate_message(line.message) + hidden_tokens(line.native)
        self._total += tokens
        row = Row(
            seq=self.count,
            at=round(self._now if line.at is None else line.at, 3),
            total=self._total,
            prompt=self._prompt,
            id=f"{self._writer}.{self.count + 1}",
            mails=self._mails(line.mail),
            tokens=tokens,
            message=line.message,
            **{name: getattr(line, name) for name in ROW_FIELDS},
        )
        if not (row.mail or row.native or row.aside or row.held or row.redacted):
            row.plain = seal_to_store(row.message, row.reply, encode(row.message))
        self._rows.write(encode((row, line.retracted)) + b"\n")
        self.content.add(row, line.retracted)
        self.count += 1
        if is_prompt(row.message):
            self._prompt = row.seq
        if not line.retracted:
            self._live, self._live_tokens = self._live + 1, self._live_tokens + tokens

    def _mails(self, mail: dict[str, Any] | None) -> str | None:
        """As `mail_deliver.lua` would have written it."""
        reader, last = mail and reader_name(mail["to"]), self._last_mails
        last.pop(reader or "", None)
        if not reader or len(last) >= MOST_READERS:
            last.clear()
            self._first_mail = self.count + (not reader)
        if not reader:
            return None
        last[reader] = self.count
        return " ".join([str(self._first_mail), *(f"{name}:{seq}" for name, seq in last.items())])

    def _take_summary(self, line: SummaryLine) -> None:
        given: dict[str, Any] = msgspec.structs.asdict(line)
        summary = Summary(
            **given, messages=self._live, tokens=summary_item(line.text, line.identifiers).tokens
        )
        self._summaries.write(encode((summary, self._live_tokens)) + b"\n")

    def rewind(self) -> None:
        self._rows.seek(0)
        self._summaries.seek(0)

    def next_rows(self) -> list[tuple[Row, bool]]:
        """Each with whether it is retracted."""
        return list(map(msgspec.json.Decoder(tuple[Row, bool]).decode, _next_batch(self._rows)))

    def next_summaries(self) -> list[tuple[Summary, int]]:
        """Each with the tokens of the entries that it stands in for."""
        return list(map(msgspec.json.Decoder(tuple[Summary, int]).decode, _next_batch(self._summaries)))

    def close(self) -> None:
        self._rows.close()
        self._summaries.close()
