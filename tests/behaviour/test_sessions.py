"""Appending, reading, listing and deleting."""

import re
import threading

import pytest

from memstore import (
    Conflict,
    IncompatibleData,
    InvalidArgument,
    InvalidMessage,
    MemStore,
    Policy,
    SessionNotFound,
)
from support.messages import assistant, call, chat, dump, stored, text, thinking, user
from support.topologies import ready_made


def test_append_returns_the_last_seq_and_history_gives_all_back(store):
    session = store.session("s", agent="bot")
    assert session.append("Hello") == 0
    assert session.append("Hi", "How can I help?", role="assistant") == 2
    assert session.append([text("Blocks")], role="user") == 3
    entries = list(session.history())
    assert [(e.seq, e.agent, e.message) for e in entries] == [
        (0, "bot", user("Hello")),
        (1, "bot", assistant("Hi")),
        (2, "bot", assistant("How can I help?")),
        (3, "bot", user(text("Blocks"))),
    ]
    assert [e.at for e in entries] == sorted(e.at for e in entries)
    assert [e.seq for e in session.history(start=2)] == [2, 3]


def test_json_comes_back_exactly(session):
    given = {
        "z": 10**30,
        "list": [],
        "map": {},
        "one": 1.0,
        "tiny": 1e-300,
        "none": None,
        "nul": "a\0b\u2028",
    }
    message = assistant(call("a", **given), {"type": "unheard_of", "x": [[]]}) | {"mine": True}
    session.append(message)
    assert dump(stored(session)) == dump([message])


def test_lone_surrogates_become_replacement_characters(session):
    session.append(user(call("a", **{"k\ud83c": "x"}), "cut \ud83c, pair \ud83c\udf50, whole 🍐"))
    assert stored(session) == [user(call("a", **{"k\ufffd": "x"}), "cut \ufffd, pair 🍐, whole 🍐")]


def test_an_operator_can_read_the_log_as_written(session, db):
    session.append("Привет, 世界")
    (raw,) = db.lrange("memstore:{s}:messages", 0, -1)
    assert raw.startswith('{"seq":0,"at":')
    assert raw.endswith('"message":{"role":"user","content":"Привет, 世界"}}')


def test_readers_ignore_fields_that_they_do_not_know(session, db):
    session.append("Hello")
    raw = db.lindex("memstore:{s}:messages", 0)
    db.lset("memstore:{s}:messages", 0, raw[:-1] + ',"later":{"a":1}}')
    db.hset("memstore:{s}:state", mapping={"later": "x", "policy.later": "1"})
    assert stored(session) == session.context().messages == [user("Hello")]


@pytest.mark.parametrize("streamed", [False, True])
def test_an_sdk_response_is_stored_with_no_invented_fields(sync_store, model, streamed):
    model.script([thinking(), text("Looking."), call("toolu_1", due=None)])
    session = sync_store.session("s")
    session.append("Go")
    request = {"model": "m", "max_tokens": 99, **session.context()}
    if streamed:
        with model.client().messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = model.client().messages.create(**request)
    session.append(reply)
    entry = list(session.history())[1]
    assert entry.message == assistant(
        thinking(reply.content[0].signature), "Looking.", call("toolu_1", due=None)
    )
    assert (entry.reply["model"], entry.reply["stop_reason"]) == ("m", "tool_use")
    assert entry.reply["usage"]["output_tokens"] == reply.usage.output_tokens

    session.append({"role": "assistant", "content": reply.content})
    assert stored(session)[2] == entry.message


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    message = user(text("x"))
    message["content"].append(message)
    return message


def exploding():
    value = ["x" * 1000]
    for _ in range(90):
        value = [value, value]
    return user(call("a", value=value))


BAD = {
    "of type int": lambda: 5,
    "of type NoneType": lambda: None,
    "of type bytes": lambda: b"hello",
    r"append\(\*messages\)": lambda: [user("a")],
    "has no role": lambda: {"content": "x"},
    "role 'robot'": lambda: {"role": "robot", "content": "x"},
    "no tool_call_id": lambda: {"role": "tool", "content": "x"},
    "content None": lambda: {"role": "user"},
    r"content\[0\]": lambda: {"role": "user", "content": ["bare"]},
    r"nan.*\['input'\]\['x'\]": lambda: assistant(call("a", x=float("nan"))),
    "inf": lambda: assistant(call("a", x=float("inf"))),
    "a set": lambda: assistant(call("a", x={1})),
    "keys must be strings": lambda: assistant(call("a", x={1: 2})),
    "4,000 digits": lambda: assistant(call("a", x=10**5000)),
    "over 100 deep": lambda: assistant(call("a", x=nested(100))),
    "holds itself": cyclic,
    "32 MiB": lambda: "x" * 2**25,
    "of 32 MiB": lambda: "я" * (2**24 + 1),
    "limit of 32 MiB": exploding,
}


@pytest.mark.parametrize("problem", BAD)
def test_one_bad_message_refuses_the_whole_append(sync_store, db, problem):
    with pytest.raises(InvalidMessage, match=f"message 2 of 3 .*{problem}"):
        sync_store.session("s").append("fine", BAD[problem](), "fine too")
    assert db.keys() == []


def test_the_deepest_and_the_most_messages_allowed(sync_store):
    session, deep = sync_store.session("s"), assistant(call("a", x=nested(95)))
    assert session.append(deep, *map(str, range(9000))) == 9000
    assert stored(session) == [deep, *(user(str(number)) for number in range(9000))]


def test_a_key_makes_a_repeat_harmless(store):
    assert store.session("s").append("a", "b", key="k") == 1
    store.session("s").append("c")
    assert store.session("s").append({"content": "a", "role": "user"}, "b", key="k", after=-1) == 1
    with pytest.raises(Conflict, match="'k' was already used"):
        store.session("s").append("a", "other", key="k")
    assert stored(store.session("s")) == [user("a"), user("b"), user("c")]


def test_after_refuses_a_history_that_has_moved_on(session):
    session.append("a", after=session.context().last_seq)
    context = session.context()
    session.append("b")
    with pytest.raises(Conflict, match="is 1, not 0"):
        session.append("reply", role="assistant", after=context.last_seq)
    session.rewind(1)
    assert session.append("reply", role="assistant", after=context.last_seq) == 2


IDS = [
    "a",
    "{a}",
    "a}",
    "}a",
    "%7Ba%7D",
    "a}:messages",
    "a:messages",
    "*",
    "[a]",
    "A",
    " a",
    "сессия",
    "a/../b",
    "due",
]


def test_any_text_is_an_id_of_its_own(store, db):
    for name in IDS:
        store.session(name).append(f"in {name}")
    assert {key.count("{") + key.count("}") for key in db.keys("*:messages")} == {2}
    assert [session.id for session in store.sessions()] == IDS[::-1]
    for name in IDS:
        assert stored(store.resume(name)) == [user(f"in {name}")]
        assert store.session(name).delete()
    assert db.keys() == []


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "\x1b[0m", "\ud83c", "x" * 257, 7, b"s"])
def test_an_unusable_id_is_refused(sync_store, name):
    with pytest.raises(InvalidArgument, match="session id"):
        sync_store.session(name)


def test_generated_ids_have_the_documented_form_and_differ(sync_store):
    ids = {sync_store.session().id for _ in range(2000)}
    assert len(ids) == 2000
    assert all(re.fullmatch(r"\d{8}-\d{6}-\d{6}-[a-z0-9]{6}", name) for name in ids)


def test_looking_at_a_session_does_not_create_it(store, session, db):
    assert (stored(session), session.summaries(), session.search("x"), session.context().messages) == (
        [],
        [],
        [],
        [],
    )
    assert (session.status().exists, session.compact("extractive").outcome) == (False, "nothing")
    assert (session.delete(), session.unpin("p"), session.remind(None)) == (False, False, None)
    for look in (lambda: store.resume("s"), store.latest):
        with pytest.raises(SessionNotFound):
            look()
    assert db.keys() == []


def test_sessions_are_paged_newest_first_even_with_equal_times(store, db):
    for number in range(250):
        store.session(f"s{number:03}").append("x")
    store.session("s007").append("again")
    assert store.latest().id == "s007"
    db.zadd("memstore:sessions", {f"s{number:03}": 5 for number in range(10, 250)})
    db.delete(*db.keys("memstore:{s249}:*"))
    expected = [7, 9, 8, 6, 5, 4, 3, 2, 1, 0, *range(248, 9, -1)]
    assert [session.id for session in store.sessions()] == [f"s{number:03}" for number in expected]
    assert db.zscore("memstore:sessions", "s249") is None


@pytest.mark.not_on("tls", "the shipped ACL allows one prefix")
def test_prefixes_keep_stores_apart(make_store):
    make_store(prefix="one").session("s").append("x")
    assert list(make_store(prefix="two").sessions()) == []


def test_delete_erases_every_key_and_the_handle_can_start_again(store, db):
    session = store.session("s", policy=Policy(context_tokens=900))
    session.append(*chat(20), key="k")
    session.pin("p", "x")
    session.remind("y")
    session.compact("extractive")
    session.context()
    assert session.delete()
    assert db.keys() == []
    assert session.append("anew", key="k") == 0
    assert (session.context().messages, session.status().policy.context_tokens) == ([user("anew")], 900)


def test_a_policy_is_stored_for_handles_that_give_none(make_store):
    store = make_store(context_tokens=7000)
    store.session("s").append("x")
    assert make_store().session("s").status().policy.compact_at_tokens == 4200
    own = store.session("s", policy=Policy(context_tokens=1000))
    assert own.context().fill == own.context().tokens / 1000
    assert store.session("s").status().policy.context_tokens == 7000
    own.append("y")
    store.session("s").append("z")
    assert store.session("s").status().policy == Policy(context_tokens=1000)


@pytest.mark.parametrize("key", ["{s}:messages", "{s}:state", "{s}:ops", "{s}:keys", "sessions", "due"])
def test_a_key_of_the_wrong_type_is_named_and_left(session, db, url, key):
    if "{" not in key and "+cluster" in url:
        pytest.skip("on a Cluster, a write does not depend on the shared sets")
    db.set(f"memstore:{key}", "someone else's")
    with pytest.raises(IncompatibleData, match=re.escape(f"'memstore:{key}' is a string")):
        session.append("x", key="k")
    assert {name: db.get(name) for name in db.keys()} == {f"memstore:{key}": "someone else's"}  # noqa: SIM118


def everything(db):
    return {key: db.dump(key) for key in db.scan_iter()}


def test_a_newer_format_is_reported_and_left(store, session, db):
    session.append(*chat(9))
    db.hset("memstore:{s}:state", "format", 2)
    before = everything(db)
    uses = [
        session.context,
        session.status,
        session.summaries,
        session.delete,
        session.fork,
        lambda: stored(session),
    ]
    uses += [lambda: session.append("x"), lambda: session.compact("extractive"), lambda: store.resume("s")]
    for use in uses:
        with pytest.raises(IncompatibleData, match="Upgrade memstore"):
            use()
    assert everything(db) == before


def test_an_evicted_log_is_reported_and_can_be_deleted(session, db):
    session.append("a", "b")
    db.delete("memstore:{s}:messages")
    with pytest.raises(IncompatibleData, match="0 messages where its state says 2"):
        session.append("c")
    assert session.delete()
    assert db.keys() == []


@pytest.mark.parametrize(
    "options", [{"decode_responses": True}, {"protocol": 2}, {"protocol": 3}, {"legacy_responses": False}]
)
def test_a_ready_made_client_works_however_it_decodes(url, options):
    with ready_made(url, **options) as client:
        with MemStore(client) as store:
            session = store.session("ы")
            session.append(*chat(9))
            assert session.compact("extractive").outcome == "compacted"
            assert session.context().messages[-2:-1] == chat(9)[-1:]
            assert [found.id for found in store.sessions()] == ["ы"]
        assert client.exists("memstore:sessions")


def test_threads_sharing_a_handle_lose_nothing(session):
    def write(name):
        for number in range(50):
            session.append(f"{name} {number}")
            assert f"{name} {number}" in dump(session.context())

    threads = [threading.Thread(target=write, args=name) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    contents = [message["content"] for message in stored(session)]
    assert session.context().messages == stored(session)
    for name in "abcd":
        assert [c for c in contents if c[0] == name] == [f"{name} {number}" for number in range(50)]


def test_a_forked_child_does_not_pass_for_its_parent(processes, sync_store):
    processes.agent("""
        session = store.session("s")
        session.append("before")
        if os.fork() == 0:
            session.append("child")
            os._exit(0)
        os.wait()
        session.append("parent")
    """).finish()
    assert stored(sync_store.session("s")) == [user("before"), user("child"), user("parent")]


@pytest.mark.parametrize("written", ["the oldest", "all"])
def test_a_listing_has_each_session_once_though_they_are_written_meanwhile(sync_store, written):
    ids = [f"s{number}" for number in range(250)]
    for id in ids:
        sync_store.session(id).append("Hi")
    listed = []
    for session in sync_store.sessions():
        if len(listed) % 100 == 0:
            for id in ids if written == "all" else ids[:1]:
                sync_store.session(id).append("Still typing")
        sync_store.session().append("A new session, which must not keep the listing going.")
        listed.append(session.id)
    assert sorted(listed) == sorted(ids)
