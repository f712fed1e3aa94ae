"""Writes that are too large for one script: they come in steps, and still whole or not at all."""

import contextlib

import pytest

from memstore import Conflict, MemStore, Policy, Unavailable
from support.servers import RedisServer
from support.turns import Boom, keys_holding, said, session_keys
from support.waiting import wait_until

MIB = 2**20
MANY = [f"message {number}" for number in range(4500)]


@contextlib.contextmanager
def watching(store, before_each):
    """Calls `before_each` with every command that the store is about to send."""
    send = store._driver.send

    def watched(effect):
        for command in effect.commands:
            before_each(command)
        return send(effect)

    store._driver.send = watched
    try:
        yield
    finally:
        del store._driver.send


def dying_at(step):
    """As a killed process, it sends nothing from its `step`th command on."""
    sent = []

    def die(command):
        sent.append(command)
        if len(sent) > step:
            raise Boom

    return die


def team_of(store, size, **options):
    lead = store.session("s", agent="lead", **options)
    for number in range(size):
        lead.mailbox.send(f"a{number}", "Hi")
    return lead


def test_a_large_append_is_as_many_small_ones(store, session, db):
    small = store.session("small")
    for start in range(0, len(MANY), 500):
        small.append(*MANY[start : start + 500])
    assert session.append(*MANY, key="k") == session.append(*MANY, key="k") == len(MANY) - 1
    assert said(session) == MANY
    assert session.context().messages == small.context().messages
    assert session.status().total_tokens == small.status().total_tokens
    assert session_keys(db) == {"messages", "state", "ops", "keys"}


@pytest.mark.parametrize("messages", [MANY, ["word " * 200_000] * 9], ids=["many", "long"])
def test_no_command_carries_much_of_a_large_append(sync_store, messages):
    sent = []
    with watching(sync_store, sent.append):
        sync_store.session("s").append(*messages)
    assert max(map(len, sent)) < 1100
    assert max(sum(len(part) for part in command if isinstance(part, bytes)) for command in sent) < 3 * MIB


def test_a_large_append_that_is_refused_leaves_nothing(session, db):
    session.append("First")
    with pytest.raises(Conflict):
        session.append(*MANY, after=5)
    assert session_keys(db) == {"messages", "state", "ops"}


def test_a_writer_that_dies_at_any_step_leaves_all_or_nothing(url, sync_store, db):
    sync_store.session("warm").append(*MANY)
    lengths = []
    for step in range(100):
        sync_store.session("s", policy=Policy(ttl=3600)).append("First")
        with MemStore(url) as dying, watching(dying, dying_at(step)), contextlib.suppress(Boom):
            dying.session("s").append(*MANY)
            break
        assert all(db.ttl(key) > 0 for key in db.scan_iter("memstore:{s}:*"))
        sync_store.session("s").append("Last")
        assert said(sync_store.session("s")) in (["First", "Last"], ["First", *MANY, "Last"])
        lengths.append(sync_store.session("s").status().messages)
        sync_store.session("s").delete()
        assert session_keys(db) == set()
    assert lengths == sorted(lengths)
    assert min(map(lengths.count, (2, len(MANY) + 2))) >= 4


def test_a_broadcast_whose_sender_dies_at_any_step_reaches_all_or_none(url, sync_store):
    body, reached = "x" * 1_000_000, set()
    for step in range(100):
        team_of(sync_store, 6)
        with MemStore(url) as dying, watching(dying, dying_at(step)), contextlib.suppress(Boom):
            dying.session("s", agent="lead").mailbox.broadcast(body)
            break
        boxes = [sync_store.session("s", agent=f"a{number}").mailbox for number in range(6)]
        (bodies,) = {tuple(mail.body for mail in box.receive()) for box in boxes}
        reached.add(bodies)
        sync_store.session("s").delete()
    assert reached == {("Hi",), ("Hi", body)}


@pytest.mark.standalone("it starts a server of its own")
@pytest.mark.parametrize(
    "write",
    [
        lambda lead: lead.mailbox.broadcast("x" * 1_000_000),
        lambda lead: lead.append(*["word " * 200_000] * 40),
    ],
    ids=["broadcast", "append"],
)
def test_one_call_cannot_take_redis_far_past_its_limit(tmp_path, write):
    with (
        RedisServer(tmp_path, "--maxmemory", "20mb") as server,
        server.client() as db,
        MemStore(server.url) as store,
    ):
        lead = team_of(store, 100)
        with pytest.raises(Unavailable, match="is full, so nothing was written"):
            write(lead)
        assert db.info("memory")["used_memory_peak"] < 32 * MIB
        assert [db.xlen(f"memstore:{{s}}:mail:a{number}") for number in range(100)] == [1] * 100
        wait_until(lambda: db.info("memory")["used_memory"] < 15 * MIB, "the staged data to be freed")
        assert lead.append("There is room again.") == 0


def test_erasing_from_a_large_mailbox_keeps_the_rest_and_its_holds(sync_store, db):
    lead, first, second = (sync_store.session("s", agent=name) for name in ("lead", "a", "b"))
    first.mailbox.receive(), second.mailbox.receive()
    lead.mailbox.broadcast("The code is 4111.")
    bodies = [f"{number} {'x' * 1_000_000}" for number in range(7)]
    for body in bodies:
        lead.mailbox.send("b", body)
    assert len(second.mailbox.receive(limit=3)) == 3
    first.mailbox.deliver()
    first.redact(0)
    assert keys_holding(db, "4111") == []
    assert [mail.body for mail in second.mailbox.receive()] == bodies[2:]


@pytest.mark.standalone("it counts one server's commands")
def test_an_append_costs_the_same_however_many_mailboxes_there_are(sync_store, db):
    def commands(mailboxes):
        lead = team_of(sync_store, mailboxes, policy=Policy(ttl=86_400))
        before = db.info("stats")["total_commands_processed"]
        for _ in range(10):
            lead.append("Hi")
        return db.info("stats")["total_commands_processed"] - before

    assert commands(300) <= commands(3) * 1.1
    expiries = {db.pexpiretime(key) for key in db.scan_iter("memstore:{s}:m*")}
    assert expiries == {db.pexpiretime("memstore:{s}:state")}


def test_reading_large_rows_after_small_ones_asks_for_little_at_a_time(sync_store):
    session, sizes = sync_store.session("s"), []
    session.append(*MANY[:300], *["x" * MIB] * 24, *MANY[:300])
    send = sync_store._driver.send

    def measured(effect):
        sizes.append(len(repr(replies := send(effect))))
        return replies

    sync_store._driver.send = measured
    assert len(list(session.history())) == len(list(session.history(reverse=True))) == 624
    assert MIB < max(sizes) < 5 * MIB
