"""With a key, all that people and models wrote is sealed before it leaves the process."""

import io
import json
import logging
import os
import threading

import pytest
import zstandard

from memstore import Conflict, IncompatibleData, InvalidArgument, MemStore
from memstore._internal import StoreAdmin
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.everything import MARK, SETTINGS, read_everything, traces_in, use_everything
from support.messages import chat, stored, user
from support.servers import RedisServer
from support.steps import dying_at
from support.storage import KEY, OTHER_KEY, raw

pytestmark = pytest.mark.own_storage
KEYED = {"encryption_keys": [KEY]}


def rekey(url, **settings):
    with MemStore(url, **KEYED | settings) as store:
        return {done.whose: done.outcome for done in StoreAdmin(store).rekey()}


def places_with_a_trace(server, archive):
    with server.client() as client:
        client.config_set("rdbcompression", "no")
        found = [key for key, value in everything_stored(client).items() if traces_in(value)]
    for path in archive.rglob("*.zst*"):
        data = path.read_bytes()
        found += [path.name] * bool(path.suffix == ".zst" and traces_in(zstandard.decompress(data)))
        found += [path.name] * bool(traces_in(data))
    return found


@pytest.fixture
def server(tmp_path):
    options = ("--appendonly", "yes", "--appendfsync", "always", "--slowlog-log-slower-than", "0")
    with RedisServer(tmp_path, *options, "--slowlog-max-len", "100000") as started:
        yield started


@pytest.mark.parametrize("keys", [[KEY], []], ids=["with a key", "the check finds it without one"])
def test_no_key_file_object_or_log_line_has_the_text(server, tmp_path, caplog, keys):
    caplog.set_level(logging.DEBUG, "memstore")
    settings = {"encryption_keys": keys, "archive_url": (archive := tmp_path / "archive").as_uri()}
    use_everything(server.url, **settings)
    before = read_everything(server.url, **settings)
    with MemStore(server.url, **settings) as store:
        assert store.session("fork").archive()
    assert read_everything(server.url, **settings) == before and MARK in before["file"]

    places = places_with_a_trace(server, archive)
    written = b"".join(path.read_bytes() for path in (tmp_path / "appendonlydir").iterdir())
    assert all(f":{name}\r".encode() in written for name in ("live", "search", "recalled", "calls", "dead"))
    with server.client() as client:
        sent = repr(client.execute_command("SLOWLOG", "GET", -1, NEVER_DECODE=True)).encode()
    assert not traces_in(caplog.text.encode()) and KEY not in caplog.text
    if keys:
        assert (places, traces_in(written), traces_in(sent)) == ([], [], [])
    else:
        assert len(places) > 20 and len(traces_in(written)) >= 2 and traces_in(sent)


def test_rekey_seals_all_that_was_plain_and_changes_nothing_else(server, tmp_path):
    settings = {"archive_url": (archive := tmp_path / "archive").as_uri()}
    use_everything(server.url, **settings)
    with MemStore(server.url, **settings) as store:
        store.session("fork").archive()
    before = read_everything(server.url, **settings)
    assert read_everything(server.url, **settings, **KEYED) == before, "plain data opens"

    assert set(rekey(server.url, **settings).values()) == {"sealed"}
    assert places_with_a_trace(server, archive) == [] and not list(archive.rglob("*.zst"))
    assert read_everything(server.url, **settings, **KEYED) == before
    assert set(rekey(server.url, **settings).values()) == {"unchanged"}

    both = {"encryption_keys": [OTHER_KEY, KEY]}
    assert set(rekey(server.url, **settings, **both).values()) == {"wrapped"}
    assert read_everything(server.url, **settings, encryption_keys=[OTHER_KEY]) == before
    assert set(rekey(server.url, **settings).values()) == {"failed"}
    with MemStore(server.url, **SETTINGS, **settings, **both) as store:
        session = store.session("all", agent="c")
        assert session.append(f"Book {MARK}.", key="first") == 0
        with pytest.raises(Conflict):
            session.append("Other.", key="first")
        assert f"Waiting {MARK}." in [mail.body for mail in session.mailbox.receive()]
        assert session.status().encryption == "sealed"


@pytest.mark.long
def test_rekey_may_die_at_any_step(url, db, sync_store):
    for steps in range(1000):
        for key in db.scan_iter():
            db.delete(key)
        session = sync_store.session("s", agent="a")
        session.append(MARK, key="k")
        session.pin("pin", MARK)
        session.mailbox.send("b", MARK)
        with MemStore(url, **KEYED) as store:
            with dying_at(store, steps) as death:
                list(StoreAdmin(store).rekey())
            again = store.session("s", agent="b")
            assert (stored(again), again.pins(), again.append(MARK, key="k")) == (
                [user(MARK)],
                {"pin": MARK},
                0,
            )
            rekey(url)
            assert not [
                key for key, value in raw(db).items() if MARK.encode() in value and "staging" not in key
            ]
            assert [mail.body for mail in again.mailbox.receive()] == [MARK]
        if not death.happened:
            break
    assert steps > 20


def test_agents_go_on_while_it_rekeys(url, sync_store):
    sync_store.session("s", agent="a").append(*(old := chat(300)))
    session, new = MemStore(url, encryption_keys=[OTHER_KEY, KEY]).session("s"), chat(40, start=300)
    rekeying = threading.Thread(
        target=lambda: [rekey(url, encryption_keys=k) for k in ([KEY, OTHER_KEY], [OTHER_KEY, KEY])]
    )
    rekeying.start()
    for message in new:
        session.append(message)
        assert message["content"] in str(session.context().messages[-2:])
    rekeying.join()
    assert (stored(session), session.status().encryption) == (old + new, "sealed")


CALLS = {
    "append": lambda s: s.append("More."),
    "a large append": lambda s: s.append(*chat(1100, filler=0)),
    "context": lambda s: s.context(),
    "history": lambda s: list(s.history()),
    "turn": lambda s: s.turn("More.").__enter__(),
    "pin": lambda s: s.pin("other", "More."),
    "update": lambda s: s.update(title="More."),
    "send": lambda s: s.mailbox.send("b", "More."),
    "receive": lambda s: s.mailbox.receive(),
    "deliver": lambda s: s.mailbox.deliver(),
    "compact": lambda s: s.compact("extractive"),
    "search": lambda s: s.search("crates"),
    "redact": lambda s: s.redact(0),
    "rewind": lambda s: s.rewind(0),
    "fork": lambda s: s.fork(),
    "export": lambda s: s.export(io.StringIO()),
}


@pytest.mark.parametrize(
    ("keys", "words"), [([], "has no key"), ([OTHER_KEY], "none of this process's keys")]
)
def test_a_missing_or_wrong_key_is_named_and_alters_nothing(make_store, db, keys, words):
    ada = make_store(**KEYED).owner("ada")
    ada.pin("taste", MARK)
    ada.session("s", agent="a").append(*chat(10))
    ada.session("s", agent="a").mailbox.send("a", MARK)
    before, store = everything_stored(db), make_store(encryption_keys=keys)
    for name, use in CALLS.items():
        with pytest.raises(
            IncompatibleData, match=f"session 's' is sealed.*{words}.*MEMSTORE_ENCRYPTION_KEYS"
        ):
            use(store.session("s", agent="a"))
        assert everything_stored(db) == before, name
    ada = store.owner("ada")
    for use in (
        ada.pins,
        lambda: ada.pin("a", "b"),
        lambda: list(ada.sessions()),
        lambda: ada.search("crates"),
    ):
        with pytest.raises(IncompatibleData, match=words):
            use()
    assert everything_stored(db) == before
    assert store.session("s").delete() and ada.delete() == 0, "erasing needs no key"
    assert list(db.scan_iter()) == []


def test_a_change_to_any_sealed_byte_is_noticed(make_store, redis_server):
    session = make_store(**KEYED).session("s")
    session.append("Hello")
    session.remind("Hi")
    with redis_server.client() as db:
        row = db.execute_command("LINDEX", "memstore:{s}:messages", 0, NEVER_DECODE=True)
        reminder = db.execute_command("GET", "memstore:{s}:reminder", NEVER_DECODE=True)
        for value, write, read in (
            (row, lambda v: db.lset("memstore:{s}:messages", 0, v), lambda: session.entry(0)),
            (reminder, lambda v: db.set("memstore:{s}:reminder", v), session.reminder),
        ):
            start = value.index(b"\xff")
            flipped = [
                value[:at] + bytes([value[at] ^ 0x80]) + value[at + 1 :] for at in range(start, len(value))
            ]
            for changed in (*flipped, value[:-1], value[: start + 1], value + b"x"):
                write(changed)
                with pytest.raises(IncompatibleData, match="was changed, or copied"):
                    read()
            write(value)
            assert read()


def test_what_is_moved_to_another_session_does_not_open(make_store, db):
    store = make_store(**KEYED)
    for id in "ab":
        store.session(id).append(f"Of {id}.")
    db.lset(
        "memstore:{b}:messages",
        0,
        db.execute_command("LINDEX", "memstore:{a}:messages", 0, NEVER_DECODE=True),
    )
    with pytest.raises(IncompatibleData, match="copied from elsewhere"):
        store.session("b").context()
    db.hset("memstore:{b}:state", "data_key", db.hget("memstore:{a}:state", "data_key"))
    with pytest.raises(IncompatibleData, match="changed or renamed"):
        store.session("b").context()


def test_the_first_write_with_a_key_seals_a_plain_session_from_then_on(make_store, db):
    plain, keyed = make_store().session("s"), make_store(**KEYED).session("s")
    plain.append("Old.", key="k")
    assert (stored(keyed), keyed.status().encryption, plain.append("Older.")) == ([user("Old.")], "none", 1)
    assert (keyed.append(MARK), keyed.append("Old.", key="k"), keyed.status().encryption) == (2, 0, "partly")
    with pytest.raises(Conflict):
        keyed.append("Other.", key="k")
    with pytest.raises(IncompatibleData, match="has no key"):
        plain.append("Plain.")
    assert [MARK.encode() in value for value in raw(db).values()].count(True) == 0


def test_stores_that_make_a_session_at_once_agree_on_its_key(url):
    def write(number):
        with MemStore(url, **KEYED) as store:
            for id in range(8):
                barrier.wait()
                store.session(f"s{id}").append(*chat(1001 if id % 4 == 0 else 1, start=number, filler=0))

    barrier = threading.Barrier(3)
    threads = [threading.Thread(target=write, args=[number]) for number in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    with MemStore(url, **KEYED) as store:
        assert [len(stored(store.session(f"s{id}"))) for id in range(8)] == [6006, 6, 6, 6] * 2


def test_a_session_that_is_made_anew_and_a_fork_have_keys_of_their_own(make_store, db):
    session, seen = make_store(**KEYED).session("s"), set()
    for _ in range(2):
        session.append("Hello")
        seen |= {db.hget(f"memstore:{{{id}}}:state", "data_key") for id in ("s", session.fork().id)}
        session.delete()
    assert len(seen) == 4


@pytest.mark.parametrize(
    "text", [json.dumps([KEY, OTHER_KEY]), f"[{KEY}, {OTHER_KEY}]", f" {KEY}\r\n", f"{KEY},{OTHER_KEY}"]
)
def test_the_keys_as_people_type_them(url, monkeypatch, text):
    monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", text)
    with MemStore(url) as store, MemStore(url, **KEYED) as other:
        store.session("s").append("Hello")
        assert (stored(other.session("s")), other.session("s").status().encryption) == (
            [user("Hello")],
            "sealed",
        )


@pytest.mark.parametrize("keys", [["short"], [KEY, KEY[:-4] + "é"], [os.urandom(32).hex()], '[""]', [""]])
def test_a_bad_key_is_refused_and_not_shown(url, keys):
    with pytest.raises(InvalidArgument, match="memstore keygen") as caught:
        MemStore(url, encryption_keys=keys)
    assert len(keys[-1]) < 2 or keys[-1] not in str(caught.value)


def test_the_commands(cli, sync_store, monkeypatch):
    sync_store.session("s").append("Hello")
    cli("rekey", "--yes").refused(2, "memstore keygen")
    key = cli("keygen").out.strip()
    assert key != cli("keygen").out.strip()
    monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", key)
    assert "it has plain text" in cli("doctor").out
    cli("rekey").refused(2, "--yes")
    assert cli("rekey", "--yes", "--json").json == {"sealed": 1, "wrapped": 0, "unchanged": 0, "failed": 0}
    assert "1 of 1 are sound" in (said := cli("doctor").out) and "plain text" not in said and key not in said
    assert cli("status", "s", "--json").json["encryption"] == "sealed" and "Hello" in cli("show", "s").out
    assert "Hello" in cli("export", "s", "--salvage").out

    monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", KEY)
    assert cli("rekey", "--yes").code == 7 and "none of this process's keys" in cli("doctor").out
    monkeypatch.delenv("MEMSTORE_ENCRYPTION_KEYS")
    assert "sealed" in cli("top", "--once").out and "has no key" in cli("doctor").out
    cli("show", "s").refused(1, "has no key")
    assert cli("delete", "s", "--yes").code == 0


def test_a_wrong_key_seals_no_plain_session(make_store, db):
    make_store(**KEYED).session("sealed").append("Hello")
    make_store().session("plain").append(*chat(20))
    before, wrong = everything_stored(db), make_store(encryption_keys=[OTHER_KEY]).session("plain")
    with pytest.raises(IncompatibleData, match="other sealed sessions"):
        wrong.append("More.")
    assert everything_stored(db) == before
    assert not wrong.compact("extractive").summaries and make_store().session("plain").append("More.") == 40


def test_an_empty_setting_is_warned_of(processes):
    assert "nothing is sealed" in processes.agent("", MEMSTORE_ENCRYPTION_KEYS="").finish()
