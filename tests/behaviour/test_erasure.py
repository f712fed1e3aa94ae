"""Exporting and erasing all that an owner has."""

import contextlib
import io
import itertools
import json
import zipfile
from pathlib import Path

import pytest

from memstore import Conflict, IncompatibleData, InvalidArgument, MemStore, NotReplicated, SessionNotFound
from memstore._internal import StoreAdmin
from memstore._sessions import append, copying
from support.messages import assistant, chat, stored
from support.steps import Killed, in_steps
from support.stored import contents, keys_holding

MARK = "ruby-7731"


def fill(owner, mark):
    session = owner.session(f"{owner.name} 1", agent="a", context_tokens=4000)
    session.append(mark, assistant(mark) | {"usage": {"input_tokens": 5}}, *chat(20), speaker=mark, meta=mark)
    session.compact(lambda request: mark)
    session.update(title=mark, meta=mark)
    session.pin(mark, mark)
    session.remind(mark)
    session.set_memo(mark, session.status())
    session.join(mark, mark)
    session.mailbox.send("b", mark)
    session.fork(id=f"{owner.name} 2")
    owner.session(f"{owner.name} 3").append(f"{mark} " * 2000)
    list(owner.sessions())
    owner.pin(mark, mark)
    owner.memory_tool().call({"command": "create", "path": f"/memories/{mark}", "file_text": mark})


def test_erasure_leaves_nothing_and_touches_nobody_else(store, sync_store, db):
    fill(sync_store.owner("bob"), "Bob's")
    before = contents(db)
    fill(sync_store.owner("ada"), MARK)
    assert [store.owner("ada").delete() for _ in range(2)] == [3, 0]
    assert contents(db) == before
    assert "pinned" not in str(store.owner("ada").session().context().messages)


def test_erasure_that_is_killed_at_any_step_among_writers_can_be_run_again(sync_store, db):
    ada, bob = sync_store.owner("ada"), sync_store.owner("bob")
    fill(bob, "Bob's")
    fill(ada, "Loads the scripts.")
    ada.delete()
    bobs, names = contents(db, "*{bob*"), itertools.count()
    for last in itertools.count():
        fill(ada, MARK)
        steps = itertools.count()

        def write_or_die(_, last=last, steps=steps):
            if (step := next(steps)) == last:
                raise Killed
            ada.session("ada 1").append("Later.")
            if step < 6 and (ids := [info.id for info in ada.sessions() if MARK in info.title]):
                ada.session(ids[0]).fork(id=f"ada copy {next(names)}")

        try:
            in_steps(sync_store, ada._account.delete(), write_or_die)
            was_killed = False
        except Killed:
            was_killed = True
            in_steps(sync_store, ada._account.delete(), lambda _: ada.session("ada 1").append("Later."))
        assert (last, keys_holding(db, MARK), contents(db, "*{bob*")) == (last, [], bobs)
        assert [info.id for info in ada.sessions()] == ["ada 1"] * ada.session("ada 1").status().exists
        ada.delete()
        if not was_killed:
            break
    assert last > 8


@pytest.mark.parametrize("write", ["append", "large append", "fork", "adopt"])
def test_what_a_killed_writer_left_is_erased(sync_store, db, write):
    ada = sync_store.owner("ada")
    for last in itertools.count():
        (sync_store if write == "adopt" else ada).session("first").append(MARK)
        source, target = ada.session("first")._handle, ada.session("new")._handle
        messages = append.prepare_all([MARK] * (2001 if write == "large append" else 1), None)
        operation = {"fork": copying.fork(source, target, None), "adopt": ada._account.adopt("first")}.get(
            write, append.append(target, messages, {}, None, None, None, target.receipts)
        )
        steps = itertools.count()

        def die(_, last=last, steps=steps):
            if next(steps) == last:
                raise Killed

        try:
            in_steps(sync_store, operation, die)
            return
        except Killed:
            pass
        finally:
            if sync_store.session("first").status().owner is None:
                sync_store.session("first").delete()
            ada.delete()
            assert (last, keys_holding(db, MARK)) == (last, [])


@pytest.mark.parametrize("at", [None, 0])
def test_a_fork_that_erasure_overtakes_at_any_step_leaves_nothing(sync_store, db, url, at):
    ada = sync_store.owner("ada")
    with MemStore(url) as other:
        for moment in itertools.count():
            ada.session("first").append(MARK)
            ada.session("first").pin("note", MARK)
            steps, erased = itertools.count(), []
            operation = copying.fork(ada.session("first")._handle, ada.session("new")._handle, at)

            def erase(_, steps=steps, moment=moment, erased=erased):
                if next(steps) == moment:
                    erased.append(other.owner("ada").delete())
                    other.owner("ada").session("first").append("Later.")

            with contextlib.suppress(SessionNotFound, Conflict):
                in_steps(sync_store, operation, erase)
            if not erased:
                break
            assert (moment, keys_holding(db, MARK)) == (moment, [])
            ada.delete()
    assert moment > 4


@pytest.mark.parametrize("size", [1, 2001])
def test_a_first_write_that_an_erasure_overtakes_and_that_dies_is_found_by_the_next(sync_store, db, size):
    ada = sync_store.owner("ada")
    for moment, lives_on in itertools.product(range(5), (1, 2)):
        target, steps = ada.session()._handle, itertools.count()
        messages = append.prepare_all([MARK] * size, None)

        def erase_then_die(_, steps=steps, moment=moment, lives_on=lives_on):
            if (step := next(steps)) == moment:
                ada.delete()
            elif step == moment + lives_on:
                raise Killed

        with contextlib.suppress(Killed, Conflict):
            in_steps(
                sync_store,
                append.append(target, messages, {}, None, None, None, target.receipts),
                erase_then_die,
            )
        ada.delete()
        assert (moment, keys_holding(db, MARK)) == (moment, [])


@pytest.mark.parametrize("use", ["context", "status", "append"])
def test_a_job_that_writes_on_after_an_erasure_leaves_nothing_ownerless(sync_store, db, use):
    ada, job = sync_store.owner("ada"), sync_store.session("s")
    ada.session("s").append(MARK)
    getattr(job, use)(*["More."] * (use == "append"))
    ada.delete()
    job.append(f"As you said, {MARK}.")
    assert (ada.delete(), keys_holding(db, MARK)) == (1, [])


def test_what_is_left_of_a_session_that_lost_its_state_stays_listed_and_is_erased(sync_store, db):
    ada = sync_store.owner("ada")
    fill(ada, MARK)
    db.delete("memstore:{ada 1}:state")
    assert len(list(ada.sessions())) == 3
    for _ in range(2):
        cursor = 0
        while cursor := StoreAdmin(sync_store).sweep(cursor):
            pass
    ada.delete()
    assert keys_holding(db, MARK) == []


@pytest.mark.standalone("it has no replica")
def test_a_deletion_that_no_replica_confirms_is_not_taken_as_done(sync_store, url):
    sync_store.owner("ada").session("s").append(MARK)
    with MemStore(url, min_replicas=1, replica_timeout=0.05, sharded=True) as careful:
        for _ in range(2):
            with pytest.raises(NotReplicated, match="session 's'"):
                careful.owner("ada").delete()


def test_a_session_that_cannot_be_erased_is_named_and_stays_listed(sync_store, db):
    ada = sync_store.owner("ada")
    fill(ada, MARK)
    db.hset("memstore:{ada 3}:state", "features", "owner teleport")
    assert len(list(ada.sessions())) == 3
    with pytest.raises(IncompatibleData, match=r"all else .* 'ada 3' uses the feature 'teleport'"):
        ada.delete()
    db.hset("memstore:{ada 3}:state", "features", "owner")
    assert (ada.delete(), contents(db)) == (1, {})


def test_an_export_has_everything_and_its_sessions_import(store, sync_store):
    fill(sync_store.owner("../ada"), MARK)
    fill(sync_store.owner("bob"), "Bob's")
    ada, opened = store.owner("../ada"), io.BytesIO()
    assert ada.export("ada.zip") == ada.export(opened) == 3
    with zipfile.ZipFile("ada.zip") as archive:
        assert archive.namelist() == zipfile.ZipFile(opened).namelist()
        assert not any("ada" in name or b"Bob's" in archive.read(name) for name in archive.namelist())
        index = json.loads(archive.read("owner.json"))
        assert (index["owner"], index["pins"], index["memories"]) == (
            "../ada",
            {MARK: MARK},
            {f"/memories/{MARK}": MARK},
        )
        assert index["usage"]["unknown"]["input_tokens"] == 5
        assert [about["id"] for about in index["sessions"]] == [info.id for info in ada.sessions()]
        for about in index["sessions"]:
            copy = store.import_session(archive.open(about["file"]), f"copy of {about['id']}")
            assert (stored(copy), copy.info().title) == (stored(ada.session(about["id"])), about["title"])
        assert json.loads(archive.read(index["sessions"][-1]["mail"]))["body"] == MARK


def test_a_failed_export_leaves_the_file_as_it_was(sync_store, db):
    ada = sync_store.owner("ada")
    fill(ada, MARK)
    db.rpop("memstore:{ada 2}:messages")
    Path("ada.zip").write_text("Earlier.")
    with pytest.raises(IncompatibleData, match="ada 2"):
        ada.export("ada.zip")
    with pytest.raises(InvalidArgument, match="bytes"):
        ada.export(io.StringIO())
    assert [path.read_text() for path in Path().iterdir() if path.is_file()] == ["Earlier."]
