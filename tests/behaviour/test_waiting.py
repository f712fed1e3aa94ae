"""Many waiters and callers on one store: they share a few connections, and take none from writers."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

from memstore import AsyncMemStore, InvalidArgument, MemStore, TurnBusy, Unavailable
from memstore._redis.connection import bells
from support.servers import RedisServer
from support.turns import said
from support.waiting import wait_until

CONNECTIONS = 64


@pytest.fixture
def no_polling(monkeypatch):
    """Only news can wake a waiter."""
    monkeypatch.setattr(bells, "_POLL_IF_HEARD", 1000)
    monkeypatch.setattr(bells, "_POLL_IF_DEAF", 1000)


def subscribed(db, session_id="s"):
    return db.pubsub_numsub(f"memstore:{{{session_id}}}:news")[0][1]


@pytest.mark.standalone("it counts one server's connections")
@pytest.mark.long
def test_5000_readers_and_2000_turns_leave_room_for_appends(url, db):
    async def take_a_turn(session, entered, may_end):
        async with session.turn("Hi") as turn:
            entered.release()
            await may_end.wait()
            await turn.append("Hello", role="assistant")

    async def main():
        async with AsyncMemStore(url, turn_ttl=150) as store:
            entered, may_end = asyncio.Semaphore(0), asyncio.Event()
            boxes = [store.session(f"team-{n % 50}", agent=f"a{n}").mailbox for n in range(5000)]
            readers = asyncio.gather(*(box.receive(wait=150) for box in boxes))
            turns = asyncio.gather(*(take_a_turn(store.session(), entered, may_end) for _ in range(2000)))
            for _ in range(2000):
                await entered.acquire()
            assert [await store.session("s").append("Hi") for _ in range(20)] == list(range(20))
            assert db.info("clients")["connected_clients"] <= before + CONNECTIONS
            may_end.set()
            for team in range(50):
                await store.session(f"team-{team}", agent="lead").mailbox.broadcast("Go")
            await turns
            return await readers

    before = db.info("clients")["connected_clients"]
    assert [[mail.body for mail in mails] for mails in asyncio.run(main())] == [["Go"]] * 5000


def test_more_waiting_threads_than_connections(url):
    with (
        MemStore(f"{url}{'&' if '?' in url else '?'}max_connections=8") as store,
        ThreadPoolExecutor(100) as pool,
    ):
        lead = store.session("s", agent="lead")
        readers = [
            pool.submit(store.session("s", agent=f"a{n}").mailbox.receive, wait=150) for n in range(100)
        ]
        wait_until(lambda: len(lead.mailbox.agents()) == 100, "the readers")
        lead.append("Hi")
        lead.mailbox.broadcast("Go")
        assert [reader.result()[0].body for reader in readers] == ["Go"] * 100


def test_a_crowd_that_waits_for_one_turn_is_told_that_it_is_busy(url):
    async def wait_for(session):
        async with session.turn("Me next", wait=0.5):
            pass

    async def main():
        async with AsyncMemStore(url) as store, store.session("s").turn("A long job"):
            return await asyncio.gather(
                *(wait_for(store.session("s")) for _ in range(300)), return_exceptions=True
            )

    assert set(map(type, asyncio.run(main()))) == {TurnBusy}


@pytest.mark.not_on("cluster", "PUBSUB NUMSUB is of one node")
def test_mail_wakes_its_reader_also_after_the_subscription_was_cut(store, sync_store, db, no_polling):
    reader, lead = store.session("s", agent="a").mailbox, sync_store.session("s", agent="lead").mailbox
    with ThreadPoolExecutor() as pool:
        for send in (lambda: lead.send("a", "Go"), lambda: lead.broadcast("Go")):
            waiting = pool.submit(reader.deliver, wait=170)
            wait_until(lambda: subscribed(db), "the reader to subscribe")
            db.client_kill_filter(_type="pubsub")
            wait_until(lambda: subscribed(db), "the reader to subscribe again")
            send()
            assert [mail.body for mail in waiting.result(60)] == ["Go"]
    wait_until(lambda: not subscribed(db), "the subscription to end with its last waiter")


@pytest.mark.standalone("it starts a server of its own")
def test_a_user_who_may_not_subscribe_or_publish_still_gets_mail_and_turns(make_store, tmp_path, caplog):
    with RedisServer(tmp_path) as server, server.client() as admin, ThreadPoolExecutor() as pool:
        admin.execute_command("ACL SETUSER old on nopass ~* resetchannels +@all -@pubsub")
        session = make_store(server.url.replace("//", "//old:any@")).session("s", agent="a")
        waiting = pool.submit(session.mailbox.receive, wait=170)
        wait_until(lambda: "may not subscribe" in caplog.text, "the warning")
        with session.turn("First"):
            session.mailbox.send("a", "Go")
        assert waiting.result(60)[0].body == "Go"
        assert admin.acl_log() == []


@pytest.mark.standalone("it starts a server of its own")
def test_the_limits_on_connections_are_named(tmp_path):
    with RedisServer(tmp_path) as server, server.client() as admin:
        pool = redis.ConnectionPool.from_url(server.url, max_connections=1)
        pool.get_connection()
        with pytest.raises(Unavailable, match=r"all 1 connections.*max_connections"):
            MemStore(redis.Redis(connection_pool=pool), retry_for=0).session("s").append("Hi")
        admin.config_set("maxclients", 2)
        with pytest.raises(Unavailable, match=r"maxclients.*max_connections \(now 64"):
            MemStore(server.url, retry_for=0).session("s").append("Hi")


@pytest.mark.parametrize(
    "own_client", [False, pytest.param(True, marks=pytest.mark.standalone("a plain client"))]
)
def test_an_asyncio_store_outlives_its_event_loops(url, sync_store, own_client):
    session = AsyncMemStore(redis.asyncio.Redis.from_url(url) if own_client else url).session("s", agent="a")

    async def job(text):
        assert await session.mailbox.receive(wait=0.02) == []
        async with session.turn(text) as turn:
            return (await turn.context()).messages[-1]["content"]

    assert [asyncio.run(job(text)) for text in "ABC"] == said(sync_store.session("s")) == list("ABC")


@pytest.mark.standalone("it counts one server's connections")
def test_an_event_loop_takes_its_connections_with_it(url, db):
    session, before = AsyncMemStore(url).session("s"), db.info("clients")["connected_clients"]
    for _ in range(20):
        asyncio.run(session.append("Hi"))
    wait_until(lambda: db.info("clients")["connected_clients"] <= before, "the connections to close")


def test_event_loops_in_several_threads_share_a_store(url, sync_store):
    session, together = AsyncMemStore(url).session("s"), threading.Barrier(4)

    async def job(name):
        for number in range(10):
            together.wait(60)
            await session.append(f"{name}{number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: asyncio.run(job(name)), "ABCD"))
    assert sorted(said(sync_store.session("s"))) == [f"{name}{n}" for name in "ABCD" for n in range(10)]


@pytest.mark.standalone("a plain client")
def test_a_caller_s_client_that_another_loop_is_using_is_refused_before_any_write(url, sync_store):
    session = AsyncMemStore(redis.asyncio.Redis.from_url(url)).session("s")

    async def main():
        await session.append("First")
        with pytest.raises(InvalidArgument, match="another event loop, so nothing was sent"):
            await asyncio.to_thread(asyncio.run, session.append("Second"))

    asyncio.run(main())
    assert said(sync_store.session("s")) == ["First"]


@pytest.mark.standalone("it counts one server's commands")
def test_a_burst_does_not_send_a_missing_script_with_every_call(url, db):
    async def main():
        async with AsyncMemStore(url) as store:
            await asyncio.gather(*(store.session().append("Hi") for _ in range(500)))

    db.script_flush(), db.config_resetstat()
    asyncio.run(main())
    assert db.info("commandstats")["cmdstat_eval"]["calls"] < 150
