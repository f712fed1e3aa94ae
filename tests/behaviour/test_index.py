"""The search index in Redis: for a session and an owner, kept by workers, and erased with its text."""

import asyncio
import contextlib
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from benchmarks.suite.wire import Wire
from memstore import AsyncMemStore, InvalidArgument, MemStore
from memstore._internal import StoreAdmin
from memstore._redis import scripts
from memstore._search import indexing, segments, supervision
from memstore_workers import Worker
from support.bridge import blocking_facade, client_for
from support.messages import assistant, call, dump
from support.steps import Killed, in_steps
from support.waiting import wait_until

WORDS = [
    f"{a}{b}{c}"
    for a in ("ka", "lo", "mi", "nu", "po")
    for b in "bdfgklmnprst"
    for c in ("ax", "ex", "ox", "ux")
]
QUERIES = ["kabax", "lodex mifox", "zanzibar", "pokux nutax kabax lodex", "ORD-7"]


def talk(seed, count):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randrange(3, 30))) for _ in range(count)]


def work(url, **settings):
    Worker(url, summarizer="extractive", metrics=False, **settings).run(burst=True)


def work_here(store):
    """What a worker's sweep and its indexer do, without its start-up."""
    admin, cursor = StoreAdmin(store), 0
    while cursor := admin.sweep(cursor):
        pass
    while marks := admin.claim_reindex(9):
        assert all(admin.reindex(mark, lambda: False) for mark in marks)


@pytest.fixture
def raw(redis_server, db):
    """Whether any key holds some bytes, and the segments of an index."""

    class Raw:
        def hash(self, key):
            reply = db.execute_command("HGETALL", key, NEVER_DECODE=True)
            return dict(reply) if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))

        def holds(self, word):
            return [
                key for key in db.scan_iter("*:search") if word.encode() in b" ".join(self.hash(key).values())
            ]

        def segments(self, key):
            return json.loads(self.hash(key).get(b"manifest", b'{"segments": []}'))["segments"]

    return Raw()


@pytest.fixture(params=["session", "owner"])
def scope(request, sync_store):
    """An indexed log. `grow` adds to it, and gives the session that it has added to."""
    ada, seeds = sync_store.owner("ada"), itertools.count()

    class Scoped:
        is_owner = request.param == "owner"
        key = "memstore:owner:{ada}:search" if is_owner else "memstore:{s0}:search"
        reader = ada if is_owner else sync_store.session("s0")

        def grow(self, count, *more):
            seed = next(seeds)
            session = ada.session(f"s{seed % 3}") if self.is_owner else self.reader
            session.configure(enabled=False)
            session.append(*talk(seed, count), *more)
            return session

        def results(self):
            return [self.reader.search(query, 5) for query in QUERIES]

    scoped = Scoped()
    scoped.grow(600)
    work_here(sync_store)
    return scoped


def test_results_are_the_same_unindexed_indexed_merged_and_rebuilt(sync_store, scope, raw, db):
    counts = []
    for _ in range(9):
        scope.grow(80, "Send ORD-7 to Zanzibar.")
        before = scope.results()
        work_here(sync_store)
        assert scope.results() == before and all(before)
        counts.append(len(raw.segments(scope.key)))
    assert counts[0] == 2 and counts[-1] < 5
    db.delete(scope.key)
    assert scope.results()[2] == before[2]
    work_here(sync_store)
    assert (
        sum(each["messages"] for each in raw.segments(scope.key)) == 600 + 9 * 81
        and scope.results()[2] == before[2]
    )


def test_an_index_that_has_lost_a_part_is_made_anew(sync_store, scope, raw, db):
    scope.grow(0, "Zanzibar.")
    session = scope.grow(100)
    work_here(sync_store)
    for segment in raw.segments(scope.key):
        db.hdel(scope.key, f"{segment['id']} runs")
    assert scope.reader.search("zanzibar")[0].text == "Zanzibar."
    session.redact(0)


def test_a_worker_that_is_killed_at_any_step_changes_no_result(sync_store, scope, raw, db, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(indexing, "worth_merging", lambda segments: [])
        for _ in range(3):
            scope.grow(80)
            work_here(sync_store)
    scope.grow(80, "Zanzibar.")
    expected, saved = scope.results(), db.execute_command("DUMP", scope.key, NEVER_DECODE=True)
    marks = db.zrange("memstore:owner:{ada}:unindexed", 0, -1, withscores=True)
    for last in itertools.count():
        steps = itertools.count()

        def die(_, last=last, steps=steps):
            if next(steps) == last:
                raise Killed

        with contextlib.suppress(Killed):
            in_steps(sync_store, indexing.update(scope.reader._scope), die)
            break
        assert (last, scope.results()) == (last, expected)
        db.restore(scope.key, 0, saved, replace=True)
        db.delete(scope.key.replace("search", "indexing"))
        if marks:
            db.zadd("memstore:owner:{ada}:unindexed", dict(marks))
    assert (len(raw.segments(scope.key)), scope.results()) == (2, expected) and last > 10


@pytest.mark.parametrize("erasure", ["redact", "delete"])
def test_an_erasure_at_any_step_of_a_worker_leaves_no_term(sync_store, url, scope, raw, erasure):
    with MemStore(url) as other:
        for moment in itertools.count():
            session, steps, erased = (
                scope.grow(600 if erasure == "delete" else 80, "Zanzibar."),
                itertools.count(),
                [],
            )
            seq = session.status().last_seq

            def erase(_, moment=moment, steps=steps, erased=erased, session=session, seq=seq):
                if next(steps) == moment:
                    erased.append(getattr(other.session(session.id), erasure)(*[seq] * (erasure == "redact")))

            in_steps(sync_store, indexing.update(scope.reader._scope), erase)
            if not erased:
                assert raw.holds("zanzibar") and moment > 5
                erase(0, moment=0, steps=itertools.count())
            assert (moment, raw.holds("zanzibar"), scope.reader.search("zanzibar")) == (moment, [], [])
            if moment > next(steps):
                break
    scope.grow(5, "Timbuktu.")
    assert scope.reader.search("timbuktu")[0].text == "Timbuktu."


@pytest.mark.parametrize("erasure", ["expiry", "a redaction that was cut short", "the first release's"])
def test_the_sweep_erases_the_terms_of_what_went_unnoticed(sync_store, scope, raw, db, erasure):
    session = scope.grow(80, "Zanzibar.")
    work_here(sync_store)
    assert raw.holds("zanzibar")
    if erasure == "expiry":
        db.delete(*(f"memstore:{{{session.id}}}:{name}" for name in ("state", "messages")))
    else:
        sync_store._driver.run(indexing.undo.redact(session._handle, session.status().last_seq))
        if erasure == "the first release's":
            db.hdel(f"memstore:{{{session.id}}}:state", "erasures")
    assert scope.reader.search("zanzibar") == []
    work_here(sync_store)
    assert raw.holds("zanzibar") == []


def test_an_owner_s_erasure_takes_its_index_and_a_session_s_expires_with_it(sync_store, raw, db):
    ada = sync_store.owner("ada")
    ada.session("s", ttl=300, enabled=False).append(*talk(0, 600))
    work_here(sync_store)
    assert len(raw.holds("kabax")) == 2 and 0 < db.ttl("memstore:{s}:search") <= 300
    ada.session("s").append("More.")
    ada.delete()
    assert list(db.scan_iter()) == []


def test_a_short_session_gets_no_index_and_a_long_one_stays_in_format_1(sync_store, url, raw, db):
    sync_store.session("short").append(*talk(0, 100))
    sync_store.session("long", enabled=False).append(*talk(0, 600))
    assert db.zrange("memstore:reindex", 0, -1) == ["session long"]
    work(url)
    assert (
        raw.holds("kabax") == ["memstore:{long}:search"] and db.hget("memstore:{long}:state", "format") == "1"
    )


def test_a_running_worker_indexes_an_owner_s_many_short_sessions(sync_store, processes, raw):
    processes.worker("--summarizer", "extractive")
    for number in range(9):
        sync_store.owner("ada").session().append(f"Parcel {number} is for Zanzibar.")
    wait_until(lambda: raw.holds("zanzibar"), "the index")
    assert len(sync_store.owner("ada").search("zanzibar")) == 9


@pytest.mark.standalone("it counts bytes through a proxy")
def test_with_no_worker_one_search_spares_the_next_reading_the_log(sync_store, redis_server):
    sync_store.session("s", enabled=False).append(*talk(0, 2000), "Zanzibar.", *talk(1, 2000))
    with Wire(redis_server.port) as wire:
        read = []
        for _ in range(2):
            with MemStore(wire.url) as cold:
                cold.session("s").status()
                read.append(wire.traffic(lambda: cold.session("s").search("zanzibar")).bytes)
                assert cold.session("s").search("zanzibar")[0].seq == 2000
    assert read[1] < read[0] / 20


def test_full_segments_and_common_terms(sync_store, raw, monkeypatch):
    monkeypatch.setattr(indexing, "MOST_MESSAGES", 2000)
    monkeypatch.setattr(segments, "MOST_MESSAGES", 2000)
    session = sync_store.session("s", enabled=False)
    session.append("A crate for Zanzibar.", *[f"Crate {number}." for number in range(4500)])
    work_here(sync_store)
    assert [each["messages"] for each in raw.segments("memstore:{s}:search")] == [2000, 2000, 501]
    assert session.search("crate")[0].seq > 4400 and session.search("crate zanzibar")[0].seq == 0


def two_conversations(store):
    ada, may = store.owner("ada"), datetime(2026, 5, 8, tzinfo=UTC)
    ada.session("old").append(
        "Planning a trip", assistant("Where to?"), "My passport number is XK-4471.", when=may
    )
    store.owner("bob").session("bob's").append("My passport number is BB-1000.")
    return ada


def test_an_owner_searches_and_recalls_across_its_own_sessions_alone(store):
    ada = two_conversations(store)
    new = ada.session("new")
    new.append(question := "What is my passport number?")
    assert {(hit.session_id, hit.seq) for hit in ada.search("passport") if "passport" in hit.text} == {
        ("old", 2),
        ("new", 0),
    }
    assert "XK-4471" not in dump(new.context(recall=question))
    recalled = new.context(recall=question, recall_from="owner").messages[-1]["content"]
    assert all(part in recalled for part in ("XK-4471", "Planning a trip", "2026-05-08"))
    assert "BB-1000" not in recalled and question not in recalled
    store.session("old").redact(2)
    assert "XK-4471" not in dump(new.context(recall=question, recall_from="owner"))
    store.session("ownerless").append(question)
    for id, source in (("ownerless", "owner"), ("new", "all")):
        with pytest.raises(InvalidArgument, match="owner"):
            store.session(id).context(recall=question, recall_from=source)


def test_recalled_passages_hold_still_through_a_turn_in_every_process(sync_store, url):
    ada = two_conversations(sync_store)
    options = {"recall": "passport number", "recall_from": "owner"}
    with ada.session("new").turn("What is my passport number?") as turn, MemStore(url) as other:
        first = turn.context(**options).messages
        ada.session("third").append("My passport number is now ZZ-9.", *talk(0, 600))
        work_here(sync_store)
        assert turn.context(**options).messages == other.session("new").context(**options).messages == first
        turn.append(assistant("XK-4471."))
    with ada.session("new").turn("Are you sure?") as turn:
        assert "ZZ-9" in dump(turn.context(**options))


def test_only_the_oldest_kept_passages_make_room(sync_store):
    (session := sync_store.session()).append("Hello.")

    def keep(number, *passages):
        return sync_store._driver.run(scripts.keep_recalled(session._handle, *passages, name=str(number)))

    for number in range(34):
        keep(number, b"[]")
    assert [number for number in range(34) if not keep(number)] == [0, 1]


def test_the_owner_s_tool_searches_and_reads_nobody_else_s(store, model):
    ada = two_conversations(store)
    model.script([call("a", "recall", query="passport"), call("b", "recall", session="old", seq=2)], "Done.")
    ada.session().run(
        client_for(store, model), "Go.", tools=[tool := ada.recall_tool()], model="m", max_tokens=99
    )
    told = dump(model.requests[-1]["messages"][-1])
    assert told.count("XK-4471") == 2 and "Planning a trip" in told and "BB-1000" not in told
    assert "no message" in blocking_facade(tool.call({"session": "bob's", "seq": 0}))
    assert [hit.session_id for hit in ada.search("XK-4471") if "XK" in hit.text] == ["old"]


def by_topic(texts):
    """A stand-in for a model: texts about cars lie close together, and others anywhere."""
    about_cars = [any(word in each for word in ("sedan", "automobile")) for each in texts]
    rngs = [random.Random("cars" if is_car else each) for each, is_car in zip(texts, about_cars, strict=True)]
    return [[rng.gauss(0, 1) for _ in range(64)] for rng in rngs]


def broken(texts):
    raise RuntimeError


def test_workers_embed_and_a_search_goes_by_words_without_those_vectors(url, sync_store, raw, monkeypatch):
    pytest.importorskip("numpy")
    monkeypatch.setattr("support.messages.by_topic", by_topic, raising=False)
    monkeypatch.setattr("support.messages.broken", broken, raising=False)
    sync_store.owner("ada").session("s").append(*talk(0, 30), "I bought a sedan.", *talk(1, 30))
    with (
        MemStore(url, embedder="support.messages:by_topic") as store,
        MemStore(url, embedder="support.messages:broken") as other,
    ):
        assert store.session("s").search("automobile") == []
        work_here(store)
        for reader in (store.session("s"), store.owner("ada")):
            assert reader.search("automobile")[0].text == "I bought a sedan."
        assert (
            other.session("s").search("automobile") == [] and other.session("s").search("sedan")[0].seq == 30
        )

        def vectors():
            return next(v for k, v in raw.hash("memstore:{s}:search").items() if k.endswith(b"vectors"))

        before = vectors()
        sync_store.session("s").redact(30)
        width = len(before) // 61
        assert vectors() == before[: 30 * width] + bytes(width) + before[31 * width :] != before
        assert not any("sedan" in hit.text for hit in store.owner("ada").search("automobile"))


@pytest.fixture
def embedding(url, monkeypatch):
    """A store whose embedder notes its `calls`, and runs `before` on the texts of each."""
    pytest.importorskip("numpy")

    class Embedding:
        def __init__(self):
            self.calls, self.before, self.released = [], lambda texts: None, threading.Event()

        def __call__(self, texts):
            self.calls.append(texts)
            self.before(texts)
            return by_topic(texts)

        def hang(self, texts):
            self.released.wait(20)

    monkeypatch.setattr("support.messages.embed", embed := Embedding(), raising=False)
    with MemStore(url, embedder="support.messages:embed") as embed.store:
        embed.session = embed.store.session("s", enabled=False)
        embed.session.append(*talk(0, 30), "I bought a sedan.", *talk(1, 30))
        yield embed
    embed.released.set()


def models(raw):
    return [bool(each["model"]) for each in raw.segments("memstore:{s}:search")]


def test_a_hung_embedder_holds_up_neither_the_lock_nor_erasure(embedding, raw, db, monkeypatch):
    monkeypatch.setattr(supervision, "BATCH_SECONDS", 0.05)
    embedding.before = embedding.hang
    work_here(embedding.store)
    assert raw.holds("sedan") and models(raw) == [False] and not db.keys("*indexing")
    db.delete("memstore:{s}:state", "memstore:{s}:messages")
    work_here(embedding.store)
    assert not raw.holds("sedan") and len(embedding.calls) == 1


def test_a_worker_stops_while_its_embedder_hangs(embedding, raw, db):
    embedding.before = embedding.hang
    assert not StoreAdmin(embedding.store).reindex("session s", lambda: bool(embedding.calls))
    assert models(raw) == [False] and not db.keys("*indexing")


def test_after_a_late_embedder_searches_go_by_words_at_once(embedding, monkeypatch, caplog):
    work_here(embedding.store)
    monkeypatch.setattr(supervision, "QUERY_SECONDS", 0.05)
    embedding.before, embedding.calls = embedding.hang, []
    assert embedding.session.search("automobile") == [] and embedding.session.search("sedan")[0].seq == 30
    assert embedding.calls == [["automobile"]] and caplog.text.count("no answer") == 1


def test_a_model_that_loads_late_is_used_as_soon_as_it_has(embedding, url, monkeypatch):
    work_here(embedding.store)
    monkeypatch.setattr(supervision, "QUERY_SECONDS", 0.05)
    monkeypatch.setattr(supervision, "_SHORTEST_REST", 300)
    embedding.before = embedding.hang
    with MemStore(url, embedder="support.messages:embed") as agent:
        assert agent.session("s").search("automobile") == []
        monkeypatch.setattr(supervision, "QUERY_SECONDS", 20)
        embedding.released.set()
        wait_until(lambda: agent.session("s").search("automobile"), "a search by meaning")


@pytest.mark.parametrize(("error", "shown"), [(InvalidArgument, True), (ValueError, False)])
def test_only_the_text_of_memstore_s_own_errors_is_logged(embedding, caplog, error, shown):
    def fail(texts):
        raise error("some detail")

    work_here(embedding.store)
    embedding.before = fail
    assert embedding.session.search("sedan")[0].seq == 30
    assert "words alone" in caplog.text and ("some detail" in caplog.text) == shown


def test_waiting_for_the_embedder_holds_no_thread_of_the_event_loop(embedding, url):
    async def search():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with AsyncMemStore(url, embedder="support.messages:embed") as store:
            return await asyncio.gather(*(store.session("s").search("automobile") for _ in range(2)))

    work_here(embedding.store)
    both = threading.Barrier(2, timeout=2)
    embedding.before = lambda texts: both.wait()
    assert [hits[0].seq for hits in asyncio.run(search())] == [30, 30]


def test_a_refused_text_gets_a_blank_vector_and_is_not_sent_again(embedding, raw):
    embedding.before = lambda texts: "Poison." in texts and broken(texts)
    embedding.session.append("Poison.")
    work_here(embedding.store)
    embedding.calls.clear()
    work_here(embedding.store)
    assert models(raw) == [True] and not embedding.calls
    [vectors] = [v for k, v in raw.hash("memstore:{s}:search").items() if k.endswith(b"vectors")]
    assert vectors.find(bytes(8)) == 61 * 8
    assert embedding.session.search("automobile")[0].seq == 30


def test_while_the_embedder_is_down_it_is_left_alone_and_segments_are_merged(embedding, raw):
    embedding.before = broken
    for seed in range(8):
        embedding.session.append(*talk(seed, 80))
        work_here(embedding.store)
    assert len(embedding.calls) == 2 and len(models(raw)) < 5 and not any(models(raw))


def test_after_an_outage_embedding_goes_on_where_it_stopped(embedding, raw, monkeypatch):
    monkeypatch.setattr(supervision, "_SHORTEST_REST", 0)
    embedding.before = lambda texts: len(embedding.calls) in (2, 3) and broken(texts)
    embedding.session.append(*talk(2, 60))
    work_here(embedding.store)
    assert list(map(len, embedding.calls)) == [64, 57, 1, 57] and models(raw) == [True]
    assert embedding.session.search("automobile")[0].seq == 30


def test_without_its_model_s_folder_an_agent_goes_by_words_and_a_worker_does_not_start(url, tmp_path, caplog):
    with MemStore(url, embedder=(missing := f"local:{tmp_path}/missing")) as store:
        ada = two_conversations(store)
        ada.session("new").append("Hello.")
        assert "XK-4471" in ada.search("passport")[0].text
        assert "XK-4471" in dump(ada.session("new").context(recall="passport", recall_from="owner"))
    assert caplog.text.count("neither a folder") == 1
    with pytest.raises(InvalidArgument, match="neither a folder"):
        work(url, embedder=missing)


def test_each_try_at_a_refused_batch_has_a_deadline_of_its_own(embedding, raw, monkeypatch):
    def refuse_slowly(texts):
        if "I bought a sedan." in texts:
            clock.append(40)
            time.sleep(0.01)
            broken(texts)

    clock = []
    monkeypatch.setattr(supervision, "time", SimpleNamespace(monotonic=lambda: sum(clock)))
    embedding.before = refuse_slowly
    work_here(embedding.store)
    assert models(raw) == [True]
