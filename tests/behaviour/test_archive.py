"""Rows move to objects and back, and every call gives what it gave before."""

import asyncio
import io
import json
import random
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from memstore import AsyncMemStore, IncompatibleData, InvalidArgument, MemStore, SessionNotFound, Unavailable
from memstore._internal import StoreAdmin
from memstore._sessions import archiving, litter, undo, waking
from memstore._storage.places import Folder
from memstore_workers import Worker
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.everything import MARK, read_everything, use_everything
from support.messages import FILLER, assistant, call, chat, dump, result, stored, user
from support.steps import dying_at
from support.storage import KEY, OTHER_KEY, raw
from support.waiting import wait_until

pytestmark = pytest.mark.own_storage
LOG = "memstore:{s}:messages"


class Shelf:
    """The archive, as an operator sees it."""

    def __init__(self, folder):
        self.folder, self._away = folder, folder.with_name("away")

    @property
    def objects(self):
        return sorted(self.folder.rglob("*.zst"), key=lambda path: path.name)

    def has(self, text):
        return any(text.encode() in zstandard.decompress(path.read_bytes()) for path in self.objects)

    def take_down(self):
        self.folder.rename(self._away)

    def bring_up(self):
        self._away.rename(self.folder)


@pytest.fixture(autouse=True)
def shelf(tmp_path, monkeypatch, db):
    monkeypatch.setenv("MEMSTORE_ARCHIVE_URL", (folder := tmp_path / "the archive").as_uri())
    return Shelf(folder)


def work(url):
    Worker(url, summarizer="extractive", metrics=False).run(burst=True)


def let_deadlines_pass(db):
    for member in db.zrange("memstore:litter", 0, -1):
        db.zadd("memstore:litter", {member: 1})


def test_every_feature_reads_the_same_from_the_archive(url, sync_store, db):
    use_everything(url, archive_after=None)
    before = read_everything(url)
    for session in sync_store.sessions():
        session.archive()
        assert session.status().archived == session.status().messages
    assert read_everything(url) == before and not list(db.scan_iter("*:messages"))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 6))])
def test_a_session_that_is_archived_at_random_stays_equal_to_one_that_is_not(url, sync_store, seed, cli):
    dice = random.Random(seed)
    both = [sync_store.session(id, agent="a", context_tokens=3000, keep_recent=2) for id in ("s", "plain")]
    for step in range(80):
        count, seq = both[0].status().messages, dice.random()
        seq, turns = int(seq * count), dice.choice([1, 1, 3, 150])
        changes = [lambda s: s.append(*chat(turns, start=step * 1000))] * 4  # noqa: B023
        if count:
            changes += [
                lambda s: s.compact(lambda request: "Crates."),
                lambda s: s.redact(seq),  # noqa: B023
                lambda s: s.rewind(max(seq, count - 5)),  # noqa: B023
                lambda s: s.mailbox.send(dice_to, "Mail.") and s.mailbox.deliver(),  # noqa: B023
            ]
        dice_to, change = dice.choice("ab"), dice.choice(changes)
        for session in both:
            change(session)
        if dice.random() < 0.4:
            both[0].archive()
        elif dice.random() < 0.2:
            sync_store._driver.run(archive_as_a_worker(both[0]))
        with MemStore(url) as cold:
            contexts = {dump(s.context()) for each in both for s in (each, cold.session(each.id, agent="a"))}
        assert len({re.sub(r"\d{13}-\d", "ID", context) for context in contexts}) == 1, step
    assert len({str([(s.end, s.text) for s in each.summaries()]) for each in both}) == 1
    assert stored(both[0], retracted=True) == stored(both[1], retracted=True)
    assert stored(both[0], reverse=True, limit=300) == stored(both[1], reverse=True, limit=300)
    assert [hit.seq for hit in both[0].search("q1001")] == [hit.seq for hit in both[1].search("q1001")]
    assert [line["check"] for line in cli("doctor", "s", "--json").lines if line["session"]] in (
        [],
        ["hints"],
    )


def archive_as_a_worker(session):
    store_id = yield from litter.check_in(session._handle.backend, making=True)
    yield from archiving.archive(session._handle, store_id)


def test_an_object_is_json_lines_under_zstd(session, shelf):
    session.append(*chat(200))
    assert (session.archive(), session.archive()) == (400, 0)
    lines = [
        json.loads(line)
        for path in shelf.objects
        for line in zstandard.decompress(path.read_bytes()).splitlines()
    ]
    assert lines[0] == {"format": 1, "session": "s", "start": 0, "stop": 256}
    assert [line["message"] for line in lines if "seq" in line] == chat(200)


def test_workers_move_what_is_summarised_and_contexts_need_no_archive(url, sync_store, make_store, db, shelf):
    session = sync_store.session("s", context_tokens=3000)
    session.append({"role": "system", "content": "Be brief."}, *chat(300))
    work(url)
    summarised, context = session.status().summarized, dump(session.context())
    assert summarised - 10 < session.status().archived == 601 - db.llen(LOG) > 500

    shelf.take_down()
    cold = make_store().session("s")
    assert dump(cold.context()) == context and cold.info().title.startswith("q0")
    with cold.turn("More?") as turn:
        turn.append("Yes.", role="assistant", context=turn.context())
    cold.redact(601)
    for use in (lambda: stored(cold), lambda: cold.redact(100), cold.delete, cold.archive, cold.fork):
        with pytest.raises(Unavailable, match="archive"):
            use()
    shelf.bring_up()
    assert stored(cold)[1:601] == chat(300)


def test_an_idle_session_goes_whole_and_a_write_brings_back_its_tail(url, store, make_store, db, shelf):
    ada = store.owner("ada")
    session = ada.session("s", context_tokens=3000, archive_after=0)
    session.append(*chat(500))
    for id, seconds in (("fresh", 3600), ("never", None)):
        store.session(id, archive_after=seconds).append("Hello")
    written = session.status().updated_at
    work(url)
    assert [store.session(id).status().archived for id in ("s", "fresh", "never")] == [1000, 0, 0]
    assert session.status().updated_at == written
    context = dump(session.context())
    assert not db.exists(LOG), "a read brings nothing back"

    shelf.take_down()
    assert [info.title[:3] for info in ada.sessions()] == ["q0:"]
    shelf.bring_up()
    assert session.append("More?") == 1000 and db.llen(LOG) < 100
    shelf.take_down()
    assert dump(make_store().session("s").context()).startswith(context[:-200])


def test_a_write_to_an_idle_session_is_stored_while_the_archive_is_down(session, shelf, make_store):
    session.append(*chat(2))
    session.archive()
    shelf.take_down()
    assert session.append("More?") == 4
    with pytest.raises(Unavailable, match="MEMSTORE_ARCHIVE_URL"):
        session.context()
    shelf.bring_up()
    with pytest.raises(Unavailable, match="this process has none"):
        make_store(archive_url=None).session("s").context()
    assert stored(session) == [*chat(2), user("More?")]


@pytest.mark.standalone("it sets the server's limit")
def test_a_full_redis_can_be_archived(session, db):
    session.append(*chat(50))
    db.config_set("maxmemory", 1)
    try:
        assert session.archive() == 100
    finally:
        db.config_set("maxmemory", 0)


ERASURES = {
    "redact": lambda ada, session: session.redact(1),
    "delete": lambda ada, session: session.delete(),
    "owner.delete": lambda ada, session: ada.delete(),
}


def fill(store):
    session = store.owner("ada").session("s")
    session.append("Hello", MARK, *chat(3))
    return session


@pytest.mark.parametrize("erasure", ERASURES)
def test_erasure_reaches_the_objects_and_not_a_forks(store, shelf, db, erasure):
    session = fill(store)
    session.archive()
    session.export(copy := io.StringIO())
    ERASURES[erasure](store.owner("ada"), session)
    assert not shelf.has(MARK) and MARK not in str(raw(db)) and not db.exists("memstore:litter")
    assert stored(session)[2:] == (chat(3) if erasure == "redact" else [])

    parent = store.import_session(io.StringIO(copy.getvalue()), "parent")
    parent.archive()
    fork = parent.fork()
    parent.delete()
    assert not shelf.has(MARK) and stored(fork)[1] == user(MARK)


@pytest.mark.parametrize("when", ["before", "after"])
def test_expiry_reaches_the_objects(url, session, shelf, db, when):
    session.append(MARK)
    session.configure(ttl=3600 if when == "before" else None)
    session.archive()
    let_deadlines_pass(db)
    work(url)
    assert shelf.has(MARK), "it has not expired"
    session.configure(ttl=0.05)
    wait_until(lambda: not session.status().exists, "it to expire")
    time.sleep(0.01)
    work(url)
    assert shelf.objects == [] and not db.exists("memstore:litter") and not list(db.scan_iter("*{s}*"))


@pytest.mark.parametrize("then", ["nothing", *ERASURES])
def test_the_archiver_may_die_at_any_step(url, sync_store, shelf, db, then):
    for steps in range(1000):
        session = fill(sync_store)
        with MemStore(url) as doomed, dying_at(doomed, steps) as death:
            doomed.session("s").archive()
        assert stored(session) == [user("Hello"), user(MARK), *chat(3)]
        if then == "nothing":
            session.archive()
            let_deadlines_pass(db)
            StoreAdmin(sync_store).tidy_archive(lambda: False)
            assert len(shelf.objects) == 1 and len(stored(session)) == 8
        else:
            ERASURES[then](sync_store.owner("ada"), session)
            assert not shelf.has(MARK)
        session.delete()
        if not death.happened:
            break
    assert steps > 15


@pytest.mark.parametrize("erasure", ERASURES)
def test_a_worker_finishes_an_erasure_that_died_at_any_step(url, sync_store, shelf, db, erasure):
    admin = StoreAdmin(sync_store)
    for steps in range(1000):
        (session := fill(sync_store)).archive()
        with MemStore(url) as doomed, dying_at(doomed, steps) as death:
            ERASURES[erasure](doomed.owner("ada"), doomed.session("s"))
        let_deadlines_pass(db)
        admin.tidy_archive(lambda: False)
        admin.archive("s", admin.check_in(), lambda: False)
        left = stored(session)
        assert shelf.has(MARK) == (user(MARK) in left) and left[2:] in ([], chat(3))
        session.delete()
        if not death.happened:
            break
    assert steps > 5


@pytest.mark.parametrize("change", ["append", "rewind", "redact", "delete", "remake", "archive", "too late"])
def test_a_change_while_the_object_is_written_is_not_lost(url, sync_store, shelf, monkeypatch, change):
    session, put = fill(sync_store), Folder.put
    changes = {
        "append": lambda: session.append("More."),
        "rewind": lambda: session.rewind(4),
        "redact": lambda: session.redact(1),
        "delete": session.delete,
        "remake": lambda: session.delete() and session.append(*chat(5)),
        "archive": session.archive,
        "too late": lambda: time.sleep(0.6),
    }
    wanted = []

    def put_late(folder, path, data, **options):
        if path.endswith(".zst") and not wanted:
            wanted.append(None)
            changes[change]()
            wanted[0] = list(session.history(retracted=True))
        put(folder, path, data, **options)

    monkeypatch.setattr(Folder, "put", put_late)
    with MemStore(url, lock_ttl=0.05 if change == "too late" else 30) as other:
        other.session("s").archive()
    assert [list(session.history(retracted=True))] == wanted
    assert len(shelf.objects) == (change != "delete") and shelf.has(MARK) == (MARK in str(wanted))


def test_an_object_that_does_not_read_back_is_not_swapped_in(session, db, monkeypatch):
    session.append("Hello")
    put = Folder.put
    monkeypatch.setattr(
        Folder, "put", lambda f, path, data, **k: put(f, path, data[: -(".zst" in path) or None], **k)
    )
    with pytest.raises(Unavailable, match="did not give back"):
        session.archive()
    assert db.llen(LOG) == 1


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped", "another's"])
def test_a_missing_or_damaged_object_is_named(store, shelf, cli, harm):
    ada = store.owner("ada")
    (session := fill(store)).archive()
    (path,), data = shelf.objects, shelf.objects[0].read_bytes()
    ada.session("other").append("Hello", MARK, *chat(3))
    ada.session("other").archive()
    (other,) = set(shelf.objects) - {path}
    path.unlink()
    if harm != "missing":
        path.write_bytes(
            {"cut": data[:-9], "flipped": data[:40] + b"?" + data[41:]}.get(harm, other.read_bytes())
        )
    for use in (lambda: stored(session), session.context, session.fork, lambda: ada.search(MARK)):
        with pytest.raises(IncompatibleData, match=f"messages 0 to 7 in the object .*{path.name}"):
            use()
    assert (ran := cli("doctor")).code == 7 and path.name in ran.out
    assert session.delete() and shelf.objects == [other]


@pytest.mark.parametrize("lost", ["state", "objects"])
def test_a_lost_key_is_not_an_empty_history(session, db, shelf, cli, lost):
    session.append("Hello")
    session.archive()
    db.delete(f"memstore:{{s}}:{lost}")
    with pytest.raises(IncompatibleData, match=lost):
        stored(session)
    assert cli("doctor").code == 7


def restore(db, backup):
    for key in db.scan_iter():
        db.delete(key)
    for key, value in backup.items():
        db.restore(key, 0, value)


def test_workers_on_an_empty_or_restored_redis_remove_no_object(url, sync_store, shelf, db, monkeypatch, cli):
    old, session, put, backups = sync_store.session("old"), sync_store.session("s"), Folder.put, []
    old.append("Hello")
    old.archive()
    session.append(*chat(2))

    def put_and_back_up(folder, path, data, **options):
        put(folder, path, data, **options)
        backups.extend([everything_stored(db)] * path.endswith(".zst"))

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", put_and_back_up)
        session.archive()
    sync_store.session("new").append("Hello")
    sync_store.session("new").archive()
    objects = shelf.objects
    for backup in (backups[0], {}):
        restore(db, backup)
        let_deadlines_pass(db)
        work(url)
        assert shelf.objects == objects and len(objects) == 3
        assert "left-over" in cli("doctor").out
        assert stored(old) == [user("Hello")] * bool(backup)


@pytest.mark.parametrize("mend", [("repair", "s"), ("redact", "s", 1)])
def test_a_restored_redis_finds_the_copy_that_a_redaction_made(sync_store, shelf, db, cli, mend):
    session = fill(sync_store)
    session.append(*chat(20, start=3))
    session.compact(lambda request: f"About {MARK}.")
    session.archive()
    backup = everything_stored(db)
    session.redact(1)
    restore(db, backup)
    assert stored(session) == [user("Hello"), user("[redacted]"), *chat(23)]
    assert "replaced by a copy" in cli("doctor").out and cli(*mend, "--yes").code == 0
    assert [line for line in cli("doctor", "--json").lines if line["session"]] == []
    assert MARK not in str(raw(db)) and len(stored(session)) == 48 and len(shelf.objects) == 1


def test_another_folder_does_not_pass_for_the_archive(session, make_store, tmp_path, shelf):
    session.append("Hello")
    session.archive()
    astray = make_store(archive_url=(tmp_path / "astray").as_uri())
    astray.session("new").append("Hello")
    for use in (astray.session("new").archive, astray.session("s").delete, astray.session("s").context):
        with pytest.raises(Unavailable, match="not the one"):
            use()
    shutil.copytree(shelf.folder, tmp_path / "astray")
    assert stored(astray.session("s")) == [user("Hello")]


@pytest.mark.parametrize(
    "url_", ["/var/archive", "file://var/archive", "ftp://host/a", "s3://", "s3://me:secret@b"]
)
def test_a_bad_url_is_refused(url, url_):
    with pytest.raises(InvalidArgument, match="file:///FOLDER") as caught:
        MemStore(url, archive_url=url_)
    assert "secret" not in str(caught.value)


def test_the_commands(cli, sync_store, monkeypatch):
    with pytest.raises(SessionNotFound):
        sync_store.session("s").archive()
    sync_store.session("s").append(*chat(3))
    assert cli("archive", "s", "--json").json == {"id": "s", "archived": 6}
    assert "6 messages only there" in cli("status", "s").out and "100% archived" in cli("top", "--once").out
    assert "1 of 1 are sound" in cli("doctor").out and cli("export", "s", "--salvage").lines == chat(3)
    monkeypatch.delenv("MEMSTORE_ARCHIVE_URL")
    cli("archive", "s").refused(4, "MEMSTORE_ARCHIVE_URL")
    assert "this process has none" in cli("doctor").out


def summarised_often(store):
    session = store.owner("ada").session("s", keep_recent=0)
    for number in range(5):
        session.append(*chat(5, start=5 * number))
        session.compact(lambda request: f"Summary {number}: {MARK * (number >= 2)}")  # noqa: B023
    return session


RETIRING = {
    "redact": lambda session: session.redact(25),
    "rewind": lambda session: session.rewind(25),
    "rebuild": lambda session: session.compact(lambda request: "Anew.", rebuild=True),
    "mend": lambda session: session.rewind(35) and session.set_summary("Mended."),
}


@pytest.mark.parametrize("change", RETIRING)
def test_old_summaries_are_archived_and_go_when_they_are_retired(url, store, shelf, db, cli, change):
    session = summarised_often(store)
    twin, summaries = session.fork(), session.summaries()
    session.archive()
    copy = session.fork()
    assert session.summaries() == copy.summaries() == summaries and copy.delete()
    assert [MARK in each for each in db.lrange("memstore:{s}:summaries", 0, -1)] == [False] * 4 + [True]
    for each in (session, twin):
        RETIRING[change](each)
    if change == "rewind":
        work(url)
    assert not shelf.has(MARK) and dump(session.context()) == dump(twin.context())
    assert [each.text for each in session.summaries()] == [each.text for each in twin.summaries()]
    assert [line for line in cli("doctor", "s", "--json").lines if line["session"]] == []


@pytest.mark.long
def test_a_summary_s_archiver_may_die_at_any_step(url, sync_store, shelf):
    for steps in range(20, 1000):
        session = summarised_often(sync_store)
        summaries = session.summaries()
        with MemStore(url) as doomed, dying_at(doomed, steps) as death:
            doomed.session("s").archive()
        assert session.summaries() == summaries
        session.redact(25)
        assert not shelf.has(MARK) and session.summaries() == summaries[:2]
        session.delete()
        if not death.happened:
            break
    assert steps > 40


def test_a_lost_summary_is_named_and_can_be_made_again(sync_store, shelf, cli):
    (session := summarised_often(sync_store)).archive()
    next(path for path in shelf.objects if ".summary" in path.name).unlink()
    with pytest.raises(IncompatibleData, match="the summary of messages 0 to 7"):
        session.summaries()
    assert "memstore summary --rebuild s" in cli("doctor").out
    assert cli("summary", "--rebuild", "s", "--summarizer", "extractive").code == 0 and session.summaries()


@pytest.mark.parametrize("is_idle", [False, True])
def test_a_context_in_a_long_tool_loop_needs_no_archive(url, sync_store, shelf, is_idle):
    session = sync_store.session("s", context_tokens=3000)
    session.append(*chat(50), "Do the long job.")
    for number in range(60):
        session.append(assistant(call(f"c{number}")), user(result(f"c{number}", FILLER * 3)))
    work(url)
    if is_idle:
        session.archive()
    session.append(assistant(call("last")), user(result("last")))
    shelf.take_down()
    with MemStore(url) as cold:
        assert "Do the long job." in dump(cold.session("s").context()) and session.status().archived > 90


def test_listing_needs_no_archive_after_a_redaction(store, shelf):
    for id, seq in (("early", 1), ("late", 100)):
        (session := store.owner("ada").session(id)).append(*chat(60))
        session.archive()
        session.redact(seq)
    shelf.take_down()
    assert [info.title[:3] for info in store.owner("ada").sessions()] == ["q0:", ""]


def test_a_volume_that_goes_in_mid_swap_takes_no_message(session, shelf, db, monkeypatch):
    session.append("Hello")
    put = Folder.put

    def put_late(folder, path, data, **options):
        if ".zst" in path:
            shelf.take_down()
        put(folder, path, data, **options)

    monkeypatch.setattr(Folder, "put", put_late)
    with pytest.raises(Unavailable, match="archive"):
        session.archive()
    assert db.llen(LOG) == 1 and not shelf.folder.exists()


def test_an_old_copy_is_refused_until_it_is_accepted(session, shelf):
    session.append("Hello")
    session.archive()
    (beat,) = shelf.folder.glob("*/beat")
    beat.write_text(str(int(beat.read_text()) - 3_600_000))
    for use in (session.archive, session.delete):
        with pytest.raises(Unavailable, match="is an old copy"):
            use()
    beat.write_text("")
    assert session.delete() and shelf.objects == []


def test_a_redis_from_before_rekey_still_opens_the_archive(url, sync_store, db, shelf, cli, monkeypatch):
    fill(sync_store).archive()
    backup = everything_stored(db)
    for keys in (KEY, f"{OTHER_KEY},{KEY}"):
        monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", keys)
        assert cli("rekey", "--yes").code == 0
    restore(db, backup)
    monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", OTHER_KEY)
    with MemStore(url) as store:
        assert store.session("s").append("More.") == 8 and cli("repair", "s", "--yes").code == 0
        assert stored(store.session("s"))[1] == user(MARK) and store.session("s").delete()
    assert [path.name for path in shelf.folder.rglob("*") if path.is_file()] == ["beat"]


def test_salvage_says_what_the_archive_lacks(sync_store, shelf, cli):
    sync_store.session("s").append(*chat(150))
    sync_store.session("s").archive()
    shelf.objects[0].unlink()
    ran = cli("export", "s", "--salvage")
    assert ran.lines == chat(150)[256:] and "256" in ran.err
    shelf.take_down()
    assert cli("export", "s", "--salvage").code == 4


@pytest.mark.parametrize("endpoint", ["127.0.0.1:1", "http://127.0.0.1:1"])
def test_a_malformed_endpoint_is_named(processes, endpoint):
    env = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "us-east-1"}
    env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "false", "MEMSTORE_ARCHIVE_URL": "s3://shelf"}
    said = processes.agent("s = store.session(); s.append('Hello'); s.archive()", **env).finish(1)
    assert "Unavailable: the archive at s3://shelf cannot be used (an endpoint" in said


def test_a_hung_archive_holds_up_neither_a_write_nor_the_loop_s_executor(url, sync_store, monkeypatch):
    for number in range(3):
        sync_store.session(f"s{number}").append("Hello")
        sync_store.session(f"s{number}").archive()
    released = threading.Event()
    monkeypatch.setattr(Folder, "get", lambda folder, path: released.wait() and None)
    monkeypatch.setattr(waking, "_WAITS_FOR", 0.05)

    async def use():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with AsyncMemStore(url) as store:
            reading = asyncio.create_task(store.session("s0").entry(0))
            assert await store.session("s1").append("More.") == 1 and await asyncio.to_thread(bool, 1)
            assert reading.cancel()

    try:
        asyncio.run(use())
        assert sync_store.session("s2").append("More.") == 1
    finally:
        released.set()


def test_waking_brings_back_a_budget_of_small_messages_after_large_ones(url, sync_store, shelf):
    session = sync_store.session("s", context_tokens=3000, enabled=False)
    session.append(*chat(10, filler=300), *chat(800, start=10, filler=0))
    session.archive()
    session.append("More.")
    context = dump(session.context())
    shelf.take_down()
    with MemStore(url) as cold:
        assert dump(cold.session("s").context()) == context and session.status().archived


def test_a_recent_broadcast_is_redacted_in_redis_before_the_archive_is_needed(store, shelf, db):
    a, b, c = (store.session("s", agent=name) for name in "abc")
    a.append(*chat(5))
    b.mailbox.deliver(), c.mailbox.deliver(), a.mailbox.broadcast(MARK)
    a.archive()
    shelf.take_down()
    assert b.mailbox.deliver() and c.mailbox.deliver()
    with pytest.raises(Unavailable):
        a.redact(10)
    assert MARK not in str(raw(db))


def test_never_can_be_typed(url, monkeypatch):
    monkeypatch.setenv("MEMSTORE_ARCHIVE_AFTER", "None")
    with MemStore(url) as store:
        assert store.session().status().policy.archive_after is None


def test_an_unfinished_redaction_in_a_backup_removes_no_later_object(url, sync_store, shelf, db):
    (session := fill(sync_store)).archive()
    (path,) = shelf.objects
    later = path.with_name(path.name.replace("-0000000008-", "-0000000020-"))
    shutil.copy(path, later)
    sync_store._driver.run(undo.redact(session._handle, 1))
    work(url)
    assert later in shelf.objects and path not in shelf.objects
