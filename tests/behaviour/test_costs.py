"""What operations cost in round trips, bytes, commands and client memory. Times are the benchmark's job."""

import gc
import tracemalloc
from itertools import islice

import pytest

from benchmarks.suite.messages import conversation, fill, json_size, take
from benchmarks.suite.sections.scripts import operations
from benchmarks.suite.wire import Wire, calls_of, server_work
from memstore import MemStore, Policy
from memstore_workers import Worker
from support.messages import assistant, blocks, call, result, user

SMALL = Policy(context_tokens=8_000)


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """On a busy machine too, a turn's first context counts as following at once."""
    monkeypatch.setattr("memstore._turns.turn._AT_ONCE", 60)
    monkeypatch.setattr("memstore._turns.turn._SINCE_SENT", 60)


@pytest.fixture
def wire(redis_server, db):
    with Wire(redis_server.port) as proxy:
        yield proxy


def step(session, messages):
    session.append(next(messages))
    context = session.context()
    session.append(next(messages))
    return context


def turn(session, messages):
    with session.turn(next(messages)) as held:
        held.context()
        held.append(next(messages))


def warmed(store, length, policy=SMALL):
    """A session of about `length` messages, in a store that has its view and has loaded the scripts."""
    session, messages = store.session(policy=policy), conversation("text")
    fill(session, messages, length + 1)
    turn(session, messages)
    step(session, messages)
    return session, messages


def test_the_proxy_counts_a_pipeline_once_and_every_byte(wire):
    with MemStore(wire.url) as store:
        client = store._client
        client.ping()
        ping = len(b"*1\r\n$4\r\nPING\r\n+PONG\r\n")
        assert wire.traffic(lambda: [client.ping() for _ in range(3)]) == (3, 3 * ping)
        assert wire.traffic(client.pipeline(transaction=False).ping().ping().execute) == (1, 2 * ping)


@pytest.mark.parametrize("length", [10, 600], ids=["under the threshold", "over the budget"])
def test_round_trips(make_store, wire, length):
    session, messages = warmed(make_store(wire.url), length)
    for _ in range(30):  # Far enough for the context to be cut.
        assert wire.traffic(lambda: session.append(next(messages))).round_trips == 1
        assert wire.traffic(session.context).round_trips == 1
        assert wire.traffic(lambda: session.append(next(messages))).round_trips == 1
        assert wire.traffic(lambda: turn(session, messages)).round_trips == 3
    assert wire.traffic(lambda: session.append(*take(messages, 20), key="batch")).round_trips == 1


def test_a_warm_step_moves_only_what_is_new(make_store, wire):
    store, roomy = make_store(wire.url), Policy(context_tokens=200_000)
    same = take(conversation("text", seed=1), 5)[1:]
    moved = {}
    for length in (10, 500):
        session, _ = warmed(store, length, roomy)
        messages = iter(same)
        assert len(step(session, messages).messages) > length
        moved[length] = wire.traffic(lambda: step(session, messages)).bytes  # noqa: B023
    assert moved[500] <= moved[10] + 100  # Numbers get longer.
    assert moved[500] <= 11 * json_size(same[0])


@pytest.mark.parametrize("compacted", [False, True])
def test_a_cold_context_reads_the_budget_not_the_history(sync_store, wire, compacted):
    traffic = {}
    for length in (300, 3_000):
        session, _ = warmed(sync_store, length)
        if compacted:
            assert session.compact(lambda request: "So far, so good.").outcome == "compacted"
        with MemStore(wire.url) as cold:
            cold.session().status()
            traffic[length] = wire.traffic(cold.session(session.id).context)
    assert traffic[3_000].round_trips <= traffic[300].round_trips + 1
    assert traffic[3_000].bytes <= 1.5 * traffic[300].bytes


@pytest.mark.not_on("cluster", "it reads one server's counters")
def test_no_operation_runs_more_commands_on_a_longer_history(sync_store, url, db):
    commands = {}
    with MemStore(url, cache_bytes=0) as uncached:
        for length in (400, 2_000):
            session, messages = sync_store.session(agent="writer"), conversation("blocks")
            fill(session, messages, length + 1)
            actions = operations(session, uncached.session(session.id, agent="writer"), messages)
            for _ in range(3):  # The first loads the scripts, and compacts the whole history.
                commands[length] = {name: server_work(db, act).commands for name, act in actions.items()}
    assert commands[2_000] == commands[400]
    assert min(commands[400].values()) > 0


def test_a_page_of_sessions_costs_the_same_among_many(sync_store, wire):
    traffic = []
    with MemStore(wire.url) as reader:
        for numbers in (range(300), range(300, 1_500)):
            for number in numbers:
                sync_store.session(f"s{number:04}").append("Hello.")
            next(reader.sessions())
            traffic.append(wire.traffic(lambda: list(islice(reader.sessions(), 20))))
    assert traffic[1].round_trips == traffic[0].round_trips
    assert traffic[1].bytes <= 1.1 * traffic[0].bytes


@pytest.mark.not_on("cluster", "it reads one server's counters")
def test_nothing_runs_keys(sync_store, url, db):
    before = calls_of(db, "keys")
    session, _ = warmed(sync_store, 100)
    Worker(url, summarizer="extractive", concurrency=1).run(burst=True)
    assert session.summaries() and session.search("parcel") and sync_store.latest().id == session.id
    assert session.fork().delete() and session.delete()
    db.keys()  # The only one, which shows that they are counted.
    assert calls_of(db, "keys") == before + 1


def test_client_memory_stops_growing_at_the_cache_limit(url):
    limit, history = 400_000, take(conversation("blocks"), 22)

    def held_after(store, sessions):
        for _ in range(sessions):
            session = store.session()
            session.append(*history)
            session.context()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with MemStore(url, cache_bytes=limit) as store:
        held_after(store, 1)
        tracemalloc.start()
        try:
            full, later = held_after(store, 25), held_after(store, 40)
        finally:
            tracemalloc.stop()
    assert limit / 4 < full < 1.5 * limit
    assert later < full + limit / 10


@pytest.mark.parametrize("state", ["short", "cut", "summarised"])
def test_a_turn_takes_three_round_trips_in_a_process_that_has_not_seen_the_session(sync_store, wire, state):
    session, messages = sync_store.session("s"), conversation("blocks")
    session.pin("rule", "Be kind.")
    session.append({"role": "system", "content": "Rules."}, *take(messages, 41 if state == "short" else 1001))
    if state == "summarised":
        assert session.compact(lambda request: "Short.")
    turn(session, messages), turn(session, messages)
    with MemStore(wire.url) as cold:
        cold.session("other").status()
        assert wire.traffic(lambda: turn(cold.session("s"), messages)).round_trips == 3


def cold_traffic(wire, **handle):
    with MemStore(wire.url) as cold:
        cold.session("other").status()
        return wire.traffic(cold.session("s", **handle).context)


def test_a_context_jumps_over_other_agents_mail(sync_store, wire):
    lead, ann, bob = (sync_store.session("s", agent=name) for name in ("lead", "ann", "bob"))
    lead.append("Work it out.")

    def cost_after(rounds):
        for number in range(rounds):
            for sender, reader in [(ann, bob), (bob, ann), *[(ann, lead)] * (number == 3)]:
                for _ in range(1 if reader is lead else 20):
                    sender.mailbox.send(reader.agent, "All is well. " * 20)
                reader.mailbox.deliver()
            assert len(lead.context().messages) < 4
        return cold_traffic(wire, agent="lead")

    few, many = cost_after(5), cost_after(25)
    assert many.bytes < few.bytes + 1000 < 10_000 and many.round_trips == few.round_trips
    assert sync_store._backend.cache.size < 20_000

    lead.export("s.jsonl")
    for copy in (lead.fork(id="fork"), sync_store.import_session("s.jsonl", "import")):
        with MemStore(wire.url) as cold:
            cold.session("another").status()
            session = cold.session(copy.id, agent="lead")
            assert wire.traffic(session.context).bytes < many.bytes + 1000
            assert dict(session.context()) == dict(lead.context())


def test_a_context_fetches_few_of_the_giant_rows_that_it_leaves_out(sync_store, wire):
    session = sync_store.session("s")
    session.append("Read the logs.")
    for number in range(24):
        session.append(assistant(call(f"c{number}")), user(result(f"c{number}", "log is ok " * 300_000)))
    shown = len(blocks(session.context(), "tool_result"))
    assert cold_traffic(wire).bytes < (shown + 2.1) * 3_000_000
