"""All that an owner has, as one zip file. No name in it is made from anyone's text."""

import os
import time
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from shutil import copyfileobj
from typing import IO, Any

import msgspec

from memstore._errors import Conflict, InvalidArgument, SessionNotFound
from memstore._mail.stored import stored_mail
from memstore._owners.account import Account
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._sessions.about import info
from memstore._sessions.copying import TRIES
from memstore._sessions.handle import Handle
from memstore._sessions.status import status
from memstore._sessions.sweep import listed
from memstore._transcripts.exporting import export as export_session
from memstore._transcripts.files import is_for_text, scratch_file, writing_to
from memstore._transcripts.lines import json_line

FORMAT, VERSION = "memstore-owner", 1


def export(account: Account, file: str | os.PathLike[str] | IO[bytes]) -> Op[int]:
    if not isinstance(file, str | os.PathLike) and (not hasattr(file, "write") or is_for_text(file)):
        raise InvalidArgument("a zip needs a path, or a file that is open for writing bytes")
    with ExitStack() as stack:
        opened = stack.enter_context(writing_to(Path(file))) if isinstance(file, str | os.PathLike) else file
        archive = stack.enter_context(zipfile.ZipFile(opened, "w"))
        pages = listed(account)
        sessions: dict[str, dict[str, Any]] = {}
        while (entries := (yield from pages())) is not None:
            for session_id in (id for id, _ in entries if id not in sessions):
                name = f"sessions/{len(sessions) + 1:06}"
                if about := (yield from _add_session(archive, account.handle(session_id), name)):
                    sessions[session_id] = about
        index = {
            "format": FORMAT,
            "version": VERSION,
            "owner": account.given_name,
            "pins": (yield from account.read("pins")),
            "memories": (yield from account.read("files")),
            "usage": (yield from account.usage()),
            "sessions": sorted(sessions.values(), key=lambda about: -about["updated_at"]),
        }
        yield Call(partial(archive.writestr, _member("owner.json"), msgspec.json.format(json_line(index))))
        yield Call(stack.pop_all().close)
    return len(sessions)


def _add_session(archive: zipfile.ZipFile, handle: Handle, name: str) -> Op[dict[str, Any] | None]:
    """Gives its line in the index, or None if it has gone. Nothing can be taken back out of a zip."""
    tries = TRIES
    while True:
        with scratch_file() as log, scratch_file() as mail:
            try:
                shown, figures = (yield from info(handle)), (yield from status(handle))
                messages = yield from export_session(handle, log, "full")
                yield from _write_mail(handle, mail)
            except SessionNotFound:
                return None
            except Conflict:
                if not (tries := tries - 1):
                    raise
                continue
            files = {"file": f"{name}.jsonl", "mail": f"{name}.mail.jsonl" if mail.tell() else None}
            for source, member in zip((log, mail), files.values(), strict=True):
                if member:
                    yield Call(partial(_add, archive, source, member))
        about = {name: getattr(shown, name) for name in ("id", "title", "meta", "updated_at")}
        return about | files | {"messages": messages, "usage": figures.usage}


def _write_mail(handle: Handle, file: IO[bytes]) -> Op[None]:
    """What is in no log: mail that waits, shutdowns and dead letters."""
    agents = (yield from scripts.mail_overview(handle)).agents
    places = [{"agent": agent} for agent in sorted(agents)] + [{"stream": "shutdowns"}, {"stream": "dead"}]
    for place in places if agents else ():
        pages = stored_mail(handle, **place)
        while mails := (yield from pages()):
            yield Call(partial(file.writelines, map(json_line, mails)))


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, time.localtime()[:6])
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o600 << 16
    return member


def _add(archive: zipfile.ZipFile, source: IO[bytes], name: str) -> None:
    source.seek(0)
    with archive.open(_member(name), "w", force_zip64=True) as member:
        copyfileobj(source, member)
