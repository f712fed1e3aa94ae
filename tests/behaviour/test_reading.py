"""Paging, single entries, what the caller says about a message, and what adapters keep beside a log."""

import io
import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from memstore import InvalidArgument, InvalidMessage, SessionNotFound, TurnLost
from memstore.adapters import Translated, seen_by
from memstore.cli._history import entry_heading
from support.messages import assistant, call, chat, dump, result, stored, thinking, user
from support.turns import keys_holding

THEN = datetime(2023, 5, 8, 13, 56, tzinfo=timezone(timedelta(hours=2)))


def seqs(session, **options):
    return [entry.seq for entry in session.history(**options)]


def test_history_pages_either_way_as_slices_of_a_list_would(session):
    chance, undone = random.Random(1), set()
    session.append(*(f"message {number}" for number in range(300)))
    for start in (0, 17, 90, 290):
        stop = start + chance.choice([1, 10, 70])
        undone.update(range(start, stop))
        session.rewind(start, before=stop)
    for _ in range(120):
        start, before = chance.randrange(310), chance.choice([None, chance.randrange(320)])
        limit = chance.choice([None, 0, 1, 20, 500])
        reverse, retracted = chance.random() < 0.5, chance.random() < 0.3
        wanted = [seq for seq in range(300)[start:before] if retracted or seq not in undone]
        found = seqs(session, start=start, before=before, limit=limit, reverse=reverse, retracted=retracted)
        assert found == (wanted[::-1] if reverse else wanted)[:limit]


@pytest.mark.parametrize(
    "options", [{"limit": -1}, {"before": "3"}, {"start": None}, {"limit": 2.5}], ids=str
)
def test_a_bad_page_is_refused_at_the_call(session, options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        session.history(**options)


def test_one_entry(session):
    assert seqs(session, reverse=True, limit=5) == []
    with pytest.raises(SessionNotFound):
        session.entry(0)
    session.append("One", "Two")
    session.rewind(1)
    assert [session.entry(0), session.entry(1)] == list(session.history(retracted=True))
    assert session.entry(1).retracted
    for seq, words in ((2, "none is 2"), (-1, "seq must be")):
        with pytest.raises(InvalidArgument, match=words):
            session.entry(seq)


def test_pins_and_the_reminder_are_read_back(store, session):
    assert (session.pins(), session.reminder()) == ({}, None)
    session.pin("b", 'Say "да".\n')
    session.pin("a", "7")
    session.remind("{}")
    for handle in (store.session("s"), session.fork()):
        assert list(handle.pins().items()) == [("a", "7"), ("b", 'Say "да".\n')]
        assert handle.reminder() == "{}"


def test_when_speaker_and_meta_are_kept_by_copies_and_seen_by_no_model(store, session):
    session.append("Hello", "Anyone?", when=THEN, speaker="Ada", meta={"ticket": ["T-1"]})
    with session.turn() as turn:
        turn.append("Yes.", role="assistant", meta=0)
    session.export(file := io.BytesIO())
    copies = session.fork(), store.import_session(io.BytesIO(file.getvalue()), "copy")
    for handle in (session, *copies):
        *labelled, plain = handle.history()
        assert [(e.when, e.speaker, e.meta) for e in labelled] == [(THEN, "Ada", {"ticket": ["T-1"]})] * 2
        assert labelled[0].when.utcoffset() == THEN.utcoffset() and labelled[0].at > THEN.timestamp()
        assert (plain.when, plain.speaker, plain.meta) == (datetime.fromtimestamp(plain.at, UTC), None, 0)
    assert "T-1" not in dump(session.context(recall="ticket Hello")) and session.search("T-1") == []


def test_a_time_with_no_zone_is_local(session):
    session.append("Hello", when=datetime(2023, 5, 8, 13, 56))
    assert session.entry(0).when == datetime(2023, 5, 8, 13, 56).astimezone()


@pytest.mark.parametrize(
    "labels",
    [{"when": "2023-05-08"}, {"when": date(2023, 5, 8)}, {"speaker": " "}, {"meta": {1, 2}}],
    ids=str,
)
def test_bad_labels_store_nothing(session, labels):
    with pytest.raises(InvalidArgument, match=next(iter(labels))):
        session.append("Hello", **labels)
    assert not session.status().exists


def test_redaction_erases_the_speaker_and_meta(session, db):
    session.append("Hello", when=THEN, speaker="Ada Secret", meta=["Secret"])
    session.redact(0)
    assert (session.entry(0).when, session.entry(0).speaker, session.entry(0).meta) == (THEN, None, None)
    assert not keys_holding(db, "Secret")


def test_an_import_keeps_times_and_names(store):
    lines = [
        '{"role": "user", "name": "Ada", "content": "Hello", "timestamp": "2023-05-08T11:56:00Z"}',
        '{"role": "assistant", "content": "Hi"}',
    ]
    first, second = store.import_session(io.StringIO("\n".join(lines))).history()
    assert (first.when, first.speaker, second.speaker) == (THEN, "Ada", None)


def test_a_context_says_where_each_message_came_from(store):
    session = store.session("s", context_tokens=1500)
    session.append(*chat(40), user("Look."), assistant(call("a")))
    session.pin("fact", "The sky is green.")
    context = session.context()
    known = [
        (seq, message) for seq, message in zip(context.seqs, context.messages, strict=True) if seq is not None
    ]
    assert known[0][0] == 0 and known[-1][0] == 81 and context.seqs[-1] is None and context.omitted
    assert all(session.entry(seq).message == message for seq, message in known)


def test_another_process_stores_a_reply_with_the_receipt_of_its_context(store, make_store, session):
    session.append(*chat(2), "Think.")
    session.remind("Be brief.")
    receipt = session.context().receipt
    other = make_store().session("s")
    other.append(assistant(thinking(), call("a")), user(result("a")), context=receipt)
    assert "thinking" in dump(other.context())
    for bad in (receipt | {"session": "another"}, {"session": "s"}, "receipt"):
        with pytest.raises(InvalidArgument, match="context must be"):
            other.append(assistant("Done."), context=bad)


def test_a_turn_rewinds_only_while_it_is_held(session, db):
    with session.turn("Look.") as turn:
        turn.append(assistant(call("a")))
        assert turn.open_calls and turn.rewind(1) == 1 and turn.open_calls == []
        db.delete("memstore:{s}:turn")
        with pytest.raises(TurnLost):
            turn.rewind(0)
    assert stored(session) == [user("Look.")]


def test_a_native_item_is_given_to_its_own_adapter_and_its_message_to_others(store):
    mine, other = store.session("s", agent="a"), store.session("s", agent="b")
    mine.append("Hi", Translated(assistant("Hello"), {"format": "mine", "item": {"says": "Hello"}}))
    context = mine.context(native="mine")
    assert (context.natives, context.seqs) == ([None, {"says": "Hello"}], [0, 1])
    assert mine.context(native="theirs").natives == other.context(native="mine").natives == [None, None]
    assert seen_by(mine.entry(1), "a", "mine") == (assistant("Hello"), {"says": "Hello"})
    assert seen_by(mine.entry(1), "b", "mine") == (other.context().messages[1], None)
    with pytest.raises(InvalidMessage, match="format"):
        Translated(user("Hi"), {"item": {}})


@pytest.mark.parametrize(
    ("native", "words"),
    [
        ({"format": "", "item": {}}, "format must be"),
        ({"format": "mine", "itme": {"says": "Hi"}}, "itme"),
        ({"format": "mine", "item": "Hi"}, "item"),
        ({"format": "mine", "json": ""}, "item itself"),
    ],
    ids=str,
)
def test_a_native_item_that_could_not_be_given_back_is_refused(native, words):
    with pytest.raises(InvalidMessage, match=words):
        Translated(user("Hi"), native)
    with pytest.raises(InvalidMessage, match="reply"):
        Translated(user("Hi"), {"format": "mine", "item": {}}, reply=3)


def test_an_imported_native_item_may_have_unknown_fields(store, session):
    session.append(Translated(user("Hi"), {"format": "mine", "item": {"says": "Hi"}}))
    session.export(file := io.BytesIO())
    later = file.getvalue().replace(b'"format":"mine"', b'"format":"mine","later":1')
    copy = store.import_session(io.BytesIO(later), "copy")
    assert copy.entry(0).native["later"] == 1 and copy.context(native="mine").natives == [{"says": "Hi"}]


def test_markdown_and_show_give_when_a_message_was_said_even_at_the_calendars_ends(session):
    first = datetime.min.replace(tzinfo=timezone(timedelta(hours=5)))
    last = datetime.max.replace(tzinfo=timezone(timedelta(hours=-5)))
    for when in (THEN, first, last):
        session.append("Hello", when=when)
    session.export(file := io.StringIO(), form="markdown")
    ends = ["0001-01-01 00:00:00+05:00", "9999-12-31 23:59:59-05:00"]
    headings = [line.partition(", ")[2] for line in file.getvalue().splitlines() if line.startswith("## ")]
    assert headings == ["2023-05-08 11:56:00 UTC", *ends]
    shown = [entry_heading(entry).split("  ")[1] for entry in session.history()]
    assert shown == [f"{THEN.astimezone():%Y-%m-%d %H:%M:%S}", *ends]


def test_a_member_that_was_listed_before_its_first_write_must_join_again(store, session):
    session.join("g", "n")
    assert not store.members("g")["n"].exists
    session.append("Hello")
    assert store.members("g") == {}
    session.join("g", "n")
    assert store.members("g")["n"].exists


def test_listing_a_group_erases_the_name_of_a_deleted_member(store, session, db):
    session.append("Hello")
    session.join("g", "Secret")
    session.delete()
    assert keys_holding(db, "Secret")
    store.members("g")
    assert not keys_holding(db, "Secret")


def test_a_group_lists_its_sessions_until_they_are_gone(store, db):
    for name in ("b", "a/{"):
        store.session(name).join("g", name)
        store.session(name).append("Hello")
    assert {name: status.id for name, status in store.members("g").items()} == {"a/{": "a/{", "b": "b"}
    assert list(store.members("g", "b")) == ["b"] and store.members("other") == store.members("g", "c") == {}
    store.session("b").delete()
    assert [status.exists for status in store.members("g").values()] == [True, False]
    assert list(store.members("g")) == ["a/{"]


@pytest.mark.parametrize("change", ["append", "rewind", "redact"])
def test_a_memo_lasts_until_the_log_changes(session, db, change):
    session.append("Hello", "Secret")
    session.set_memo({"last": "Secret"}, status := session.status())
    assert session.memo() == {"last": "Secret"}
    getattr(session, change)("More" if change == "append" else 1)
    assert session.memo() is None
    session.set_memo({"last": "Secret"}, status)
    assert session.memo() is None and bool(keys_holding(db, "Secret")) == (change != "redact")
