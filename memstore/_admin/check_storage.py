"""Checks encryption and the archive: of the whole store, and of one session."""

from collections import Counter
from functools import partial

from memstore._admin.findings import Finding, command, memstore_command, mendable
from memstore._errors import MemStoreError, Unavailable
from memstore._redis import scripts
from memstore._redis.effects import Apart, Op
from memstore._redis.keys import state_pattern
from memstore._redis.state import State
from memstore._sessions import litter, undo
from memstore._sessions.archiving import erase_redacted, own_objects, rewrite
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.log import Scan
from memstore._storage.archive import Name, is_folder

_MOST_NAMED = 20
_REKEY = f"{command('memstore', 'rekey')} seals it"


def cannot_read(handle: Handle, error: MemStoreError) -> Finding:
    said, _, fix = str(error).partition("; ")
    check = "archive" if isinstance(error, Unavailable) or "object" in said else "encryption"
    said = said.replace(f"session {handle.id!r}", "it")
    return Finding("problem", check, said, fix.removeprefix("it was left untouched. "), handle.id)


def check_storage(handle: Handle, state: State) -> Op[list[Finding]]:
    findings: list[Finding] = []
    if state.data_key and not handle.redis.keyring:
        said = "it is sealed and this process has no key, so its log was not checked"
        findings.append(Finding("warning", "unchecked", said, "set MEMSTORE_ENCRYPTION_KEYS", handle.id))
    elif handle.redis.keyring and (state.unsealed or not state.data_key):
        findings.append(Finding("warning", "encryption", "it has plain text", _REKEY, handle.id))
    if state.archive:
        findings += yield from _check_objects(handle, state.archive)
    return findings


def _check_objects(handle: Handle, folder: str) -> Op[list[Finding]]:
    archive = handle.redis.archive
    yield Apart(partial(archive.require_store, folder))
    before: list[Name] = yield Apart(partial(archive.names, folder))
    own = (yield from own_objects(handle, summaries=False)) + (yield from own_objects(handle, summaries=True))
    there: set[Name] = set((yield Apart(partial(archive.names, folder))))
    found = yield from scripts.read_archive(handle)

    findings: list[Finding] = []
    for name in sorted(set(own) - there - set(before)):
        if copy := next((each for each in there if each.holds == name.holds), None):
            said = f"its object {folder}/{name.text} has been replaced by a copy of which Redis knows nothing"
            take = partial(_take_copy, handle, folder, copy)
            findings.append(mendable("warning", "archive", said, handle.id, "takes that copy", take))
        else:
            said = f"it has {name.holds} in {folder}/{name.text}, which is missing"
            rebuild = f", or run {memstore_command('summary', handle.id, '--rebuild')}" * name.is_summary
            findings.append(
                Finding("problem", "archive", said, f"restore that from a backup{rebuild}", handle.id)
            )
    if found and any(field[0] == "!" for field in found.patches):
        said, finish = "the archive still has what was erased", partial(erase_redacted, handle)
        remedy = "erases it there, as a worker would"
        return [*findings, mendable("warning", "erasure", said, handle.id, remedy, finish)]
    needed = {name.holds for name in set(own) - there}
    for name in sorted(there.intersection(before) - set(own)):
        path = f"{folder}/{name.text}"
        noted = ("ZSCORE", handle.keys["litter"], f"{path} {handle.id}")
        if name.holds not in needed and (yield from handle.redis.send(noted)) is None:
            fix = (
                f"if Redis was restored, it may have later messages; {memstore_command('delete', handle.id)} "
            )
            fix += "would erase it with the session, or remove it yourself"
            findings.append(Finding("warning", "left-over", f"it does not use {path}", fix, handle.id))
    return findings


def _take_copy(handle: Handle, folder: str, copy: Name) -> Op[None]:
    """It may have redactions that Redis has lost, which must reach the summaries too."""
    scan = Scan(handle, copy.start, copy.start if copy.is_summary else copy.stop)
    while page := (yield from scan.page()):
        for row in page.rows():
            if row.redacted:
                yield from undo.redact(handle, row.seq)
    yield from rewrite(handle, copy.start, lambda *_: True, summary=copy.is_summary)
    yield from litter.clear(handle, f"{folder}/{copy.text}")
    yield from erase_redacted(handle)


def check_archive(backend: Backend, *, thoroughly: bool) -> Op[list[Finding]]:
    """`thoroughly`, it lists the whole archive."""
    archive, own = backend.redis.archive, (yield from scripts.archive_beat(backend.shared))
    findings = [Finding("ok", "encryption", "new text is sealed")] if backend.redis.keyring else []
    if not archive.url:
        said = "this Redis has an archive, and this process has none"
        return findings + [Finding("warning", "archive", said, "set MEMSTORE_ARCHIVE_URL")] * bool(own)
    counts: Counter[str] = Counter()
    try:
        beat = yield from litter.require_current(backend, own or scripts.Beat("none", 0, 0))
        if thoroughly:
            yield Apart(
                partial(archive.place.each, "", lambda path: counts.update([path.rpartition("/")[0]]))
            )
    except Unavailable as error:
        said, _, fix = str(error).partition("; ")
        return [*findings, Finding("problem", "archive", said, fix)]
    findings.append(Finding("ok", "archive", f"{archive.url} can be read"))
    if (own := (yield from scripts.archive_beat(backend.shared))) and beat > own.beat:
        said = "Redis is older than the archive, as after a restore"
        findings.append(Finding("warning", "archive", said, "start a worker; it removes no object for that"))
    return findings + (yield from _left_over(backend, counts, own.id if own else ""))


def _left_over(backend: Backend, counts: Counter[str], store_id: str) -> Op[list[Finding]]:
    """The folders that no session has, nor any record."""
    redis, folders = backend.redis, set(filter(is_folder, counts))
    cursor: int | None = 0
    while folders and cursor is not None:
        following, keys = yield from redis.scan(cursor, state_pattern(redis.prefix), 1000)
        cursor = following or None
        found = yield from redis.send_each([("HGET", key, "archive") for key in keys])
        folders -= {each.decode(errors="replace") for each in found if isinstance(each, bytes)}
    due = (yield from scripts.read_litter(backend.shared, limit=1000)).some if folders else []
    folders -= {member.partition("/ ")[0] for member, _ in due}
    places: Counter[str] = Counter()
    for folder in sorted(folders):
        places[folder if folder.startswith(f"{store_id}/") else folder.partition("/")[0]] += counts[folder]
    fix = "another Redis, or a backup of this one, may need them; memstore never removes them, but you may"
    named = [(f"under {place}/", count) for place, count in places.items()]
    if more := named[_MOST_NAMED:]:
        named[_MOST_NAMED:] = [(f"in {len(more):,} more folders", sum(count for _, count in more))]
    return [
        Finding("warning", "left-over", f"objects that no session has, {where}: {n:,}", fix)
        for where, n in named
    ]
