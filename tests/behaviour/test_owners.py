"""Owners: the guard, the list of sessions, titles and pins."""

import inspect
import io
import time
from datetime import UTC, datetime

import pytest

import memstore
from benchmarks.suite.wire import Wire
from memstore import InvalidArgument, MemStore, SessionNotFound
from memstore._internal import StoreAdmin
from memstore.testing import check_request, fake_store
from support.bridge import blocking_facade, client_for
from support.messages import FILLER, assistant, call, chat, dump, result, text, user
from support.stored import contents, keys_holding
from support.waiting import wait_until

SECRET = "ruby-7731"


def public_methods(*classes):
    return {
        f"{cls.__name__}.{name}"
        for cls in classes
        for name, member in inspect.getmembers(cls, callable)
        if not name.startswith("_")
    }


def filled(holder):
    session = holder.session("s", agent="a", context_tokens=4000)
    session.append(f"My code is {SECRET}.", *chat(20)[1:])
    session.compact(lambda request: f"The code is {SECRET}.")
    session.pin("code", SECRET)
    session.remind(SECRET)
    session.update(title=SECRET, meta=[SECRET])
    session.set_memo(SECRET, session.status())
    holder.session("s", agent="b").mailbox.send("a", SECRET)
    return session


def exhaust(value):
    if inspect.isgenerator(value):
        return list(value)
    if hasattr(value, "__enter__"):
        with value:
            return None
    return blocking_facade(value.call({"query": "code"})) if hasattr(value, "call") else value


@pytest.mark.parametrize("holder", ["another owner", "nobody"])
def test_no_method_reaches_a_session_through_the_wrong_owner(store, db, model, holder):
    """A new method is called too. If it has a new parameter with no default, give that a value here."""
    right = filled(store.owner("bob") if holder == "another owner" else store)
    context, hits, mail = right.context(), right.search("code"), right.mailbox.latest_id()
    assert SECRET in dump(context) and hits  # So this process has it cached.
    refusal = Exception("messages.2.content.0: This block is not accepted.")
    refusal.status_code, refusal.body = (
        400,
        {"error": {"type": "invalid_request_error", "message": str(refusal)}},
    )
    values = {
        **dict.fromkeys(["name", "text", "group", "to", "body", "value", "call_id", "reason"], "code"),
        "seq": 0,
        "query": "code",
        "messages": "Hello",
        "mails": mail,
        "file": io.BytesIO(),
        "error": refusal,
        "context": context,
        "status": right.status(),
        "client": client_for(store, model),
    }
    optional = {"update": {"title": "Mine"}, "configure": {"ttl": 1}, "fork": {"id": "copy"}}
    optional |= {name: {"model": "m", "max_tokens": 9, "prompt": "Hi"} for name in ("run", "stream")}
    wrong = store.owner("ada").session("s", agent="a", context_tokens=4000)
    with right.turn():
        before = contents(db)
        for method in sorted(public_methods(memstore.Session, memstore.Mailbox)):
            kind, name = method.split(".")
            parameters = list(inspect.signature(getattr(getattr(memstore, kind), name)).parameters.values())[
                1:
            ]
            given = [values[p.name] for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
            with pytest.raises(SessionNotFound) as caught:
                exhaust(
                    getattr(wrong if kind == "Session" else wrong.mailbox, name)(
                        *given, **optional.get(name, {})
                    )
                )
                pytest.fail(f"{method} did not raise")
            assert SECRET not in str(caught.value) and contents(db) == before, method
        for attempt in (
            lambda: store.owner("ada").resume("s"),
            lambda: wrong.append(*chat(1200, filler=0)),
            lambda: wrong.context(recall="code"),
            lambda: wrong.compact(lambda request: "Mine.", rebuild=True),
        ):
            with pytest.raises(SessionNotFound):
                attempt()
        assert contents(db) == before
    assert (model.requests, values["file"].getvalue()) == ([], b"")


def test_nothing_of_an_owner_s_shows_in_another_s_methods(store, db):
    bob, ada = store.owner("bob"), store.owner("ada")
    filled(bob).join("team", SECRET)
    bob.pin("code", SECRET)
    blocking_facade(bob.memory_tool().call({"command": "create", "path": "/memories/a", "file_text": SECRET}))
    before, shown = contents(db), []
    values = {
        "id": "s",
        "name": "code",
        "text": "Other.",
        "group": "team",
        "query": "code",
        "path": "ada.zip",
    }
    for name in sorted(method.split(".")[1] for method in public_methods(memstore.Owner)):
        parameters = list(inspect.signature(getattr(memstore.Owner, name)).parameters.values())[1:]
        try:
            found = getattr(ada, name)(
                *[values[p.name] for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
            )
            shown.append(list(found) if inspect.isgenerator(found) else found)
        except SessionNotFound:
            shown.append(name)
    assert SECRET not in repr(shown) and {"adopt", "resume"} <= set(map(str, shown))
    ada.delete()
    assert contents(db) == before


def test_an_id_that_changes_hands_shuts_out_its_old_handle_and_turn(store):
    old = store.owner("ada").session("s")
    with old.turn("Ada's.") as turn:
        turn.context()
        store.session("s").delete()
        store.owner("bob").session("s").append(SECRET)
        for attempt in (turn.context, turn.rollback, old.context, lambda: turn.append(assistant("Hi"))):
            with pytest.raises(SessionNotFound):
                attempt()
    assert list(store.owner("ada").sessions()) == []


NAMES = [
    "a",
    "A",
    " a",
    "a}:x",
    "{a}",
    "%7Ba%7D",
    "a:sessions",
    "*",
    "a\n",
    "a%0A",
    "a\0",
    "é",
    "e\u0301",
    "名前/😀",
]


def test_a_name_is_any_text_and_reaches_no_other_s_keys(store):
    for number, name in enumerate(NAMES):
        store.owner(name).session(f"s{number}").append("Hello")
        store.owner(name).pin("me", f"<{number}>")
    for number, name in enumerate(NAMES):
        owner = store.owner(name)
        assert ([info.id for info in owner.sessions()], owner.pins()) == (
            [f"s{number}"],
            {"me": f"<{number}>"},
        )
        assert owner.name == store.session(f"s{number}").status().owner == name
        assert owner.delete() == 1


@pytest.mark.parametrize("name", ["", None, 7, "x" * 1025, "\ud800"])
def test_what_is_no_name_is_refused(sync_store, name):
    with pytest.raises(InvalidArgument, match="the owner's name"):
        sync_store.owner(name)


def test_forks_keep_the_owner_through_any_handle_and_imports_have_none(store):
    ada = store.owner("ada")
    ada.session("s").append(*chat(2))
    ada.session("s").update(title="Trip", meta={"pinned": True})
    ada.session("s").fork(id="own")
    store.session("s").fork(id="operator's")
    store.session("s").export("s.jsonl")
    imported = store.import_session("s.jsonl", "imported")
    assert [(info.id, info.title) for info in ada.sessions()] == [
        (id, "Trip") for id in ("operator's", "own", "s")
    ]
    assert (imported.status().owner, imported.info().meta) == (None, {"pinned": True})


def test_only_an_ownerless_session_can_be_adopted(store):
    ada, session = store.owner("ada"), store.session("s")
    session.append("Hello", assistant("Hi") | {"model": "m", "usage": {"input_tokens": 5}})
    session.context()
    ada.pin("name", "Ada")
    for _ in range(2):
        assert ada.adopt("s").status().owner == "ada"
    assert [info.id for info in ada.sessions()] == ["s"] and "Ada" in dump(session.context())
    assert ada.usage() == {"m": memstore.Usage(1, 5)}
    for owner, id in (("bob", "s"), ("ada", "absent")):
        with pytest.raises(SessionNotFound):
            store.owner(owner).adopt(id)


def test_sessions_come_newest_first_a_page_at_a_time(store, db):
    ada = store.owner("ada")
    for number in range(25):
        ada.session(f"s{number}").append(f"Question {number}")
    store.session("s3").append("Through the store.")
    ada.session("s7").delete()
    expected = ["s3", *(f"s{n}" for n in reversed(range(25)) if n not in (3, 7))]
    for ties in (False, True):
        pages = [list(ada.sessions(limit=10))]
        while pages[-1]:
            pages.append(list(ada.sessions(limit=10, before=pages[-1][-1].cursor)))
        assert list(map(len, pages)) == [10, 10, 4, 0]
        assert (
            [info.id for page in pages for info in page] == [info.id for info in ada.sessions()] == expected
        )
        if not ties:
            assert pages[0][0] == ada.session("s3").info()
            assert abs(pages[0][0].updated_at - datetime.now(UTC).timestamp()) < 600
        db.zadd("memstore:owner:{ada}:sessions", dict.fromkeys(expected, 1700000000.5))
        expected = sorted(expected, reverse=True)
    for bad in ({"before": "nonsense"}, {"before": 5}, {"before": "é"}, {"limit": -1}):
        with pytest.raises(InvalidArgument, match=next(iter(bad))):
            list(ada.sessions(**bad))


@pytest.mark.standalone("it counts round trips through a proxy")
def test_round_trips_do_not_grow_with_a_page_and_an_owner_adds_none_to_a_turn(redis_server, db, monkeypatch):
    monkeypatch.setattr("memstore._turns.turn._AT_ONCE", 60)
    monkeypatch.setattr("memstore._turns.turn._SINCE_SENT", 60)

    def turn(session):
        with session.turn("Go.") as held:
            held.context()
            held.append(assistant("Done.") | {"usage": {"input_tokens": 9}})

    with Wire(redis_server.port) as wire, MemStore(wire.url) as store:
        ada = store.owner("ada")
        ada.pin("name", "Ada")
        for number in range(40):
            turn(ada.session(f"s{number}"))
        list(ada.sessions(1))
        assert [wire.traffic(lambda n=n: list(ada.sessions(n))).round_trips for n in (2, 30)] == [2, 2]
        assert wire.traffic(lambda: turn(ada.session("s0"))).round_trips == 3


def test_expired_sessions_leave_the_list_when_it_is_read_or_swept(sync_store, db):
    for name in ("read", "swept"):
        sync_store.owner(name).session(f"{name} stays").append("Hello")
        for number in range(30):
            sync_store.owner(name).session(f"{name} {number}", ttl=600).append("Hello")
    for key in [*db.scan_iter("memstore:{* [0-9]*")]:
        db.delete(key)
    assert [info.id for info in sync_store.owner("read").sessions(limit=5)] == ["read stays"]
    db.zrem("memstore:owner:{swept}:sessions", "swept stays")
    db.zadd("memstore:owner:{swept}:sessions", {"coming": -time.time(), "never came": -1})
    cursor = 0
    for _ in range(2):
        while cursor := StoreAdmin(sync_store).sweep(cursor):
            pass
    assert db.zrange("memstore:owner:{read}:sessions", 0, -1) == ["read stays"]
    assert db.zrange("memstore:owner:{swept}:sessions", 0, -1) == ["coming", "swept stays"]


def test_the_title_and_meta_expire_with_their_session(sync_store, db):
    session = sync_store.owner("ada").session("s", ttl=1)
    session.update(title=SECRET)
    wait_until(lambda: not keys_holding(db, SECRET), "the title to expire")
    assert list(sync_store.owner("ada").sessions()) == []


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA" * 9000}}


@pytest.mark.parametrize(
    ("messages", "title"),
    [
        (
            [{"role": "system", "content": "Rules."}, assistant("Welcome!"), "Where is\n\tmy \x1b order?"],
            "Where is my order?",
        ),
        ([user(IMAGE), assistant(call("a")), user(result("a")), user(IMAGE, "What is it?")], "What is it?"),
        ([FILLER * 200], "The crates were weighed, sealed and moved to the loading bay before noon. The"),
        (["An " + "x" * 500], "An " + "x" * 77),
        ([assistant("Welcome!")], ""),
    ],
)
def test_the_title_is_the_start_of_the_first_prompt(store, messages, title):
    store.owner("ada").session("s").append(*messages)
    for _ in range(2):
        assert [info.title for info in store.owner("ada").sessions()] == [title]


@pytest.mark.parametrize("size", [0, 200])
def test_undoing_and_redacting_reach_a_title_taken_from_a_message(store, db, size):
    session = store.owner("ada").session("s")
    session.append(user(SECRET, text(" " + FILLER * size)), assistant("Noted."), "Second.", "Third.")
    assert session.info().title.startswith(SECRET)
    session.redact(0)
    assert (keys_holding(db, SECRET), session.info().title) == ([], "Second.")
    session.rewind(2, before=3)
    assert session.info().title == "Third."


def test_update_changes_only_what_it_names(store, db):
    session = store.session("s")
    session.append("Hello " + FILLER * 200)
    session.info()
    assert db.hget("memstore:{s}:state", "format") == "1"  # Reading must not shut out the first release.
    session.update(title="Trip <b>", meta={"n": 1})
    session.update(meta=0)
    assert (session.info().title, session.info().meta, db.hget("memstore:{s}:state", "format")) == (
        "Trip <b>",
        0,
        "2",
    )
    for bad in (
        {},
        {"title": "x" * 1001},
        {"title": 5},
        {"meta": "x" * 2**16},
        {"title": "New", "meta": {1}},
    ):
        with pytest.raises(InvalidArgument):
            session.update(**bad)
    assert session.info().title == "Trip <b>"
    session.update(title=None, meta=None)
    assert (session.info().title[:5], session.info().meta, db.hget("memstore:{s}:state", "format")) == (
        "Hello",
        None,
        "1",
    )
    with pytest.raises(SessionNotFound):
        store.session("absent").info()


def test_an_owner_s_pins_are_in_all_its_contexts_at_once(make_store, monkeypatch):
    monkeypatch.setattr("memstore._turns.turn._AT_ONCE", 60)
    store, elsewhere = make_store(), make_store().owner("ada")
    sessions = [store.owner("ada").session("s"), store.session("s"), store.owner("ada").session("unwritten")]
    sessions[0].append(*chat(2), "Go.")
    store.owner("bob").session("bob's").append("Go.")
    for diet in ("Vegan.", "No nuts.", None):
        elsewhere.pin("diet", diet) if diet else elsewhere.unpin("diet")
        for context in (session.context() for session in sessions):
            assert [word for word in ("Vegan.", "No nuts.") if word in dump(context)] == [diet] * bool(diet)
            assert not context.messages or check_request(dict(context)) == []
        assert "diet" not in dump(store.session("bob's").context())
    with sessions[0].turn("Again.") as turn:
        elsewhere.pin("diet", "Fish.")
        assert "Fish." in dump(turn.context())
    sessions[0].pin("diet", "Fasting today.")
    assert "Fish." not in dump(sessions[0].context()) and sessions[0].pins() == {"diet": "Fasting today."}
    assert (elsewhere.pins(), elsewhere.unpin("diet"), elsewhere.unpin("diet")) == (
        {"diet": "Fish."},
        True,
        False,
    )


def test_an_owner_s_pins_have_limits(sync_store, monkeypatch):
    monkeypatch.setattr("memstore._sessions.notes.MAX_PINS", 2)
    ada = sync_store.owner("ada")
    for name in "aba":
        ada.pin(name, "Text.")
    for name, words, problem in (("c", "Text.", "2 pins"), ("a", "x" * 17000, "16 KiB"), ("a", " ", "blank")):
        with pytest.raises(InvalidArgument, match=problem):
            ada.pin(name, words)
    assert ada.pins() == {"a": "Text.", "b": "Text."}


def test_owners_work_in_users_own_tests():
    ada = fake_store().owner("ada")
    ada.session("s").append("Hello", assistant("Hi") | {"model": "m", "usage": {"output_tokens": 5}})
    tool = ada.memory_tool()
    tool.call({"command": "create", "path": "/memories/a", "file_text": "One"})
    tool.call({"command": "str_replace", "path": "/memories/a", "old_str": "One", "new_str": "Two"})
    assert (ada.memories(), ada.usage()["m"].output_tokens) == ({"/memories/a": "Two"}, 5)
    assert ([info.title for info in ada.sessions()], ada.delete()) == (["Hello"], 1)
