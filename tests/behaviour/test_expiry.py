import pytest

from memstore import Policy, SessionNotFound, TurnLost
from support.messages import assistant, chat
from support.turns import Boom, age_holds, said, session_keys
from support.waiting import wait_until

HOUR = Policy(ttl=3600, keep_recent=2)
LASTING = {"state", "messages", "summaries", "retractions", "keys", "pins", "reminder"}
LASTING |= {"agents", "shutdowns", "dead", "mail:a", "mail:b"}


def expiries(db, session_id="s"):
    return {
        name: db.pexpiretime(f"memstore:{{{session_id}}}:{name}") for name in session_keys(db, session_id)
    }


def assert_expires_whole(db, session_id="s"):
    times = expiries(db, session_id)
    assert 0 < times.pop("ops") <= times["state"]
    assert set(times.values()) == {times["state"]}, times


def fill(store, db, policy, after_each=lambda: None):
    """Make every kind of key. Only the first write comes from a handle with the policy."""
    session = store.session("s", agent="a")

    def failed_turn():
        with pytest.raises(Boom), session.turn("doomed"):
            raise Boom

    def failed_empty_turn():
        with pytest.raises(Boom), session.turn():
            raise Boom

    for write in (
        lambda: store.session("s", policy=policy).append(*chat(4), key="k"),
        lambda: session.compact("extractive"),
        lambda: session.pin("p", "text"),
        lambda: session.remind("text"),
        failed_turn,
        failed_empty_turn,
        lambda: session.mailbox.send("a", "to die"),
        session.mailbox.receive,
        lambda: age_holds(db, "a"),
        session.mailbox.receive,
        lambda: session.mailbox.send("a", "to redact"),
        session.mailbox.deliver,
        lambda: session.mailbox.send("a", "to stay"),
        lambda: session.redact(9),
        lambda: session.mailbox.send("b", "to wait"),
        lambda: session.mailbox.broadcast("stop", kind="shutdown"),
    ):
        write()
        after_each()
    assert session_keys(db) == {*LASTING, "ops"}
    return session


def test_after_every_write_all_keys_share_one_expiry(make_store, db):
    short = Policy(ttl=300, keep_recent=2)  # Less than the time for which operations are remembered.
    session = fill(make_store(mail_tries=1), db, short, lambda: assert_expires_whole(db))
    assert_expires_whole(db, session.fork().id)


def test_a_session_expires_whole(make_store, db):
    store = make_store(mail_tries=1)
    session = fill(store, db, HOUR)
    store.session("s", policy=Policy(ttl=0.05)).append("last words")
    wait_until(lambda: not db.exists("memstore:{s}:state"), "the session to expire")
    assert session_keys(db) == set()
    assert (said(session), session.mailbox.receive(), list(store.sessions())) == ([], [], [])
    with pytest.raises(SessionNotFound):
        store.resume("s")
    assert db.keys() == []
    assert session.append("anew", key="k") == 0


def test_writes_put_the_expiry_off_and_reads_do_not(store, db):
    session = store.session("s", agent="a", policy=HOUR)
    session.append("q")
    session.mailbox.receive()
    before = expiries(db)["state"]
    wait_until(lambda: db.pttl("memstore:{s}:state") < 3_599_990, "the clock to move")
    session.mailbox.receive(wait=0.01), session.mailbox.deliver()
    session.context(), session.status(), session.search("q"), said(session)
    assert expiries(db)["state"] == before
    session.append("q2")
    assert expiries(db)["state"] > before


def test_a_policy_without_ttl_ends_the_expiry(make_store, db):
    store = make_store(mail_tries=1)
    fill(store, db, HOUR)
    store.session("s", policy=Policy()).append("stay")
    assert {name for name, at in expiries(db).items() if at == -1} == LASTING


def test_a_turn_that_outlasts_its_session_leaves_nothing(store, db):
    session = store.session("s", policy=Policy(ttl=0.05))
    with pytest.raises(TurnLost), session.turn("q") as turn:
        wait_until(lambda: not db.exists("memstore:{s}:state"), "the session to expire")
        assert session_keys(db) == {"turn"} and db.ttl("memstore:{s}:turn") > 0
        turn.append(assistant("too late"))
    assert session_keys(db) == set()


def test_the_queue_of_a_killed_waiter_expires(sync_store, processes, db):
    with sync_store.session("s").turn("q"):
        waiter = processes.agent("store.session('s').turn('never', wait=120).__enter__()")
        wait_until(lambda: db.zcard("memstore:{s}:waiters"), "the waiter to queue")
        waiter.kill()
        waiter.wait()
    assert {name for name, at in expiries(db).items() if at == -1} == {"state", "messages"}
