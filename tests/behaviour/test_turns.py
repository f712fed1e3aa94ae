import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memstore import Conflict, InvalidArgument, InvalidMessage, TurnBusy, TurnLost, Unavailable
from support.messages import assistant, call, dump, result, user
from support.turns import Boom, lose_every_first_reply, proxy, said, session_keys  # noqa: F401
from support.waiting import wait_until

TURN, WAITERS = "memstore:{s}:turn", "memstore:{s}:waiters"


def test_a_turn_stores_at_once_and_frees_its_lease(session, db):
    with session.turn("Hi") as turn:
        assert said(session) == ["Hi"]
        assert turn.context().messages == [user("Hi")]
        assert session.status().turn_holder and turn.reply is None
        assert turn.append("Hello", role="assistant") == 1
        assert turn.reply == assistant("Hello")
    first, second = session.history()
    assert first.turn == second.turn is not None
    assert session_keys(db) == {"messages", "state", "ops"}


@pytest.mark.parametrize("error", [Boom, KeyboardInterrupt])
def test_an_error_before_the_reply_leaves_the_history_as_it_was(session, error):
    session.append(user("q"), assistant("a"))
    before = dump(session.context())
    with pytest.raises(error), session.turn("doomed") as turn:
        turn.append(user("also doomed"))
        raise error
    assert said(session) == ["q", "a"]
    assert dump(session.context()) == before
    assert said(session, retracted=True) == ["q", "a", "doomed", "also doomed"]
    assert session.status().turn_holder is None


def test_an_error_after_a_reply_keeps_the_turn(session):
    with pytest.raises(Boom), session.turn("Pay") as turn:
        turn.append(assistant(call("c1")))
        raise Boom
    assert len(said(session)) == 2
    assert "outcome unknown" in dump(session.context())


def test_a_busy_turn_names_its_holder_and_stores_nothing(store, session, db):
    with store.session("s", agent="planner").turn("mine"):
        for wait in (0, 0.05):
            with pytest.raises(TurnBusy, match="held by planner@"), session.turn("late", wait=wait):
                pass
        assert session_keys(db) == {"messages", "state", "ops", "turn"}
        session.append("a plain append never waits")
    assert said(session, retracted=True) == ["mine", "a plain append never waits"]


def test_waiters_are_served_in_order(session, db):
    def take(name):
        with session.turn(name):
            pass

    with ThreadPoolExecutor() as pool, session.turn("holder"):
        for number in range(1, 6):
            pool.submit(take, f"w{number}")
            wait_until(lambda: db.zcard(WAITERS) == number, "the waiter to queue")  # noqa: B023
    assert said(session) == ["holder", "w1", "w2", "w3", "w4", "w5"]


def test_the_lease_is_renewed(make_store, db):
    with make_store(turn_ttl=3).session("s").turn("slow") as turn:
        first = db.pexpiretime(TURN)
        wait_until(lambda: db.pexpiretime(TURN) > first, "a renewal")
        turn.append(assistant("still mine"))


def test_a_turn_that_is_dropped_without_exit_lets_its_lease_run_out(make_store):
    session = make_store(turn_ttl=0.3).session("s")
    session.turn("dropped").__enter__()
    gc.collect()
    with session.turn("next", wait=60):
        assert said(session) == ["dropped", "next"]


def test_a_lost_lease_fences_every_write_and_spares_the_next_holder(session, db):
    stale = session.turn("first").__enter__()
    stale.append(assistant(call("c1")))
    db.delete(TURN)
    with session.turn("second") as turn:
        for write in (
            lambda: stale.append(assistant("x")),
            lambda: stale.add_result("c1", "x"),
            stale.rollback,
        ):
            with pytest.raises(TurnLost):
                write()
        stale.__exit__(Boom, Boom(), None)
        turn.append(assistant("ok"))
    assert said(session) == ["first", [call("c1")], "second", "ok"]


def test_misuse_is_refused(session):
    for arguments in ({"prompt": assistant("a")}, {"prompt": 7}, {"key": ""}, {"wait": -1}):
        with pytest.raises(InvalidArgument):
            session.turn(**arguments)
    turn = session.turn("q")
    with pytest.raises(TurnLost, match="not open"):
        turn.append(assistant("early"))
    with turn:
        with pytest.raises(InvalidMessage, match="needs its role"):
            turn.append("whose?")
        with pytest.raises(InvalidArgument, match="only once"):
            turn.__enter__()
        with pytest.raises(InvalidArgument, match="no open call"):
            turn.add_result("c9", "x")
        turn.append(assistant("a"))
    with pytest.raises(TurnLost, match="not open"):
        turn.append(assistant("late"))
    assert said(session, retracted=True) == ["q", "a"]


def test_a_repeated_key_finds_the_reply(store, session):
    with session.turn("Where?", key="r1") as turn:
        turn.append(assistant("Here."))
    with session.turn("And now?", key="r2") as turn:
        turn.append(assistant("There."))
    with pytest.raises(Boom), store.session("s").turn("Where?", key="r1") as again:
        assert again.reply == assistant("Here.")
        raise Boom
    with pytest.raises(Conflict, match="r1"), session.turn("Something else", key="r1"):
        pass
    assert said(session) == ["Where?", "Here.", "And now?", "There."]


def test_a_repeated_key_carries_on_an_unfinished_turn(session):
    calls = assistant(call("c1"), call("c2"))
    with pytest.raises(Boom), session.turn("Go", key="r") as turn:
        turn.append(calls, key="step 1")
        turn.add_result("c1", "one")
        raise Boom
    with session.turn("Go", key="r") as turn:
        turn.append(calls, key="step 1")
        assert (turn.reply, turn.open_calls) == (None, [call("c2")])
        turn.add_result("c2", "two")
        turn.append(assistant("Done."))
    with session.turn("Go", key="r") as turn:
        assert (turn.reply, turn.open_calls) == (assistant("Done."), [])
    assert len({entry.turn for entry in session.history()}) == 1
    assert len(said(session)) == 5


def test_a_failed_turn_frees_its_key(session):
    with pytest.raises(Boom), session.turn("one", key="r"):
        raise Boom
    with session.turn("two", key="r"):
        assert said(session) == ["two"]


@pytest.mark.parametrize(
    "messages, is_final",
    [
        ([assistant("a")], True),
        ([assistant("a") | {"stop_reason": "pause_turn"}], False),
        ([assistant("a") | {"stop_reason": "tool_use"}], True),
        ([assistant(call("c")), user(result("c"))], False),
        ([assistant(call("c")) | {"stop_reason": "max_tokens"}, user(result("c"))], True),
        ([assistant("a draft"), user("Improve it.")], False),
    ],
)
def test_only_a_final_reply_is_the_reply(sync_store, messages, is_final):
    for first_time in (True, False):
        with sync_store.session("s").turn("q", key="r") as turn:
            if first_time:
                turn.append(*messages)
            assert turn.reply == (messages[0] if is_final else None)


def test_what_a_turn_hands_out_may_be_changed(session):
    with session.turn("q") as turn:
        turn.append(assistant(call("c", city="Oslo")))
        turn.open_calls[0]["input"]["city"] = "changed"
        assert turn.open_calls == [call("c", city="Oslo")]
        turn.append(user(result("c")), assistant("a"))
        turn.reply["content"] = "changed"
        assert turn.reply == assistant("a")


def test_parallel_tools_add_their_results(session):
    ids = [f"c{number}" for number in range(12)]
    start = threading.Barrier(len(ids))

    def finish(call_id):
        start.wait()
        turn.add_result(call_id, f"of {call_id}")

    with session.turn("q") as turn, ThreadPoolExecutor(len(ids)) as pool:
        turn.append(assistant(*map(call, ids)))
        list(pool.map(finish, ids))
        assert turn.open_calls == []
        answers = turn.context().messages[-1]["content"]
    assert {block["tool_use_id"]: block["content"] for block in answers} == {i: f"of {i}" for i in ids}


def test_the_forms_of_a_result(session):
    blocks = [{"type": "text", "text": "t"}]
    with session.turn("q") as turn:
        turn.append(assistant(call("a"), call("b"), call("c") | {"toolset_name": "browser"}, call("d")))
        with pytest.raises(InvalidMessage, match="the result of a"):
            turn.add_result("a", object())
        turn.add_result("a", [{"type": "row", "город": 1}])
        turn.add_result("b", blocks)
        turn.add_result("c", "no", is_error=True)
        turn.append(user(result("d", status="running")))
        assert turn.open_calls == [call("d")]
    assert said(session)[2:5] == [
        [result("a", '[{"type":"row","город":1}]')],
        [result("b", blocks)],
        [result("c", "no", is_error=True, toolset_name="browser")],
    ]


def test_rollback_retracts_the_turn_alone_and_the_turn_goes_on(store):
    session, other = store.session("s", agent="a"), store.session("s", agent="b")
    with session.turn("q", key="r") as turn:
        other.append("from outside")
        turn.append(assistant(call("c")))
        other.mailbox.send("a", "mail")
        session.mailbox.deliver()
        turn.rollback()
        assert (said(session), turn.open_calls, turn.reply) == (["from outside", "mail"], [], None)
        turn.rollback()
        turn.append(user("again"), assistant("a"))
    with session.turn("another prompt", key="r"):
        assert said(session) == ["from outside", "mail", "again", "a", "another prompt"]


def test_a_full_redis_still_lets_a_turn_be_undone(session, db):
    try:
        with pytest.raises(Unavailable, match="is full"), session.turn("q") as turn:
            db.config_set("maxmemory", 1)
            turn.append(assistant("a"))
        with pytest.raises(Unavailable, match="is full"), session.turn("refused"):
            pass
    finally:
        db.config_set("maxmemory", 0)
    assert (said(session), said(session, retracted=True)) == ([], ["q"])
    assert not db.exists(TURN)


def test_every_write_survives_a_lost_reply(make_store, proxy, db):  # noqa: F811
    session = make_store(proxy.url).session("s")
    lose_every_first_reply(proxy)
    with session.turn("q", key="r") as turn:
        turn.append(assistant(call("c")))
        turn.add_result("c", "done")
    with session.turn("undone") as turn:
        turn.append(assistant("undone too"))
        turn.rollback()
        turn.append(assistant("kept"))
    with pytest.raises(Boom), session.turn("failed"):
        raise Boom
    assert said(session) == ["q", [call("c")], [result("c")], "kept"]
    assert len(said(session, retracted=True)) == 7
    assert proxy.lost >= 14 and not db.exists(TURN)


def test_a_write_that_raised_may_still_have_been_stored(make_store, proxy, db):  # noqa: F811
    session = make_store(proxy.url, retry_for=0).session("s")
    with session.turn("q") as turn:  # Loads the scripts, so that the calls below are really run.
        turn.append(assistant("a"))
    proxy.lose = lambda request: b"unheard" in request
    with pytest.raises(Unavailable), session.turn("unheard prompt"):
        pass
    with pytest.raises(Unavailable), session.turn("q2") as turn:
        turn.append(assistant("unheard reply"))
    assert said(session) == ["q", "a", "q2", "unheard reply"]
    assert "unheard prompt" in said(session, retracted=True) and not db.exists(TURN)
