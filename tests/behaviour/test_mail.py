from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import redis
import redis.asyncio

from memstore import AsyncMemStore, Conflict, InvalidArgument, InvalidMessage, MailboxFull, MemStore
from memstore.testing import fake_async_store, fake_store
from support.bridge import blocking_facade
from support.messages import assistant, dump
from support.topologies import ready_made
from support.turns import age_holds, lose_every_first_reply, proxy, said  # noqa: F401
from support.waiting import wait_until


def boxes(store, *names):
    return [store.session("s", agent=name).mailbox for name in names]


def bodies(mails):
    return [mail.body for mail in mails]


def test_mail_waits_for_a_reader_that_has_yet_to_connect(store, db):
    (lead,) = boxes(store, "lead")
    first = lead.send("критик", {"план": [1, 2.5, None], "empty": []}, kind="task")
    lead.send("критик", "more", reply_to=first)
    (critic,) = boxes(store, "критик")
    task, more = critic.receive()
    assert (task.id, task.sender, task.to, task.kind, task.tries) == (first, "lead", "критик", "task", 1)
    assert (task.body, more.reply_to) == ({"план": [1, 2.5, None], "empty": []}, first)
    assert (critic.receive(), lead.receive(), lead.agents()) == ([], [], ["lead", "критик"])
    for _ in range(2):
        critic.ack(task, more.id)
    assert db.xlen("memstore:{s}:mail:критик") == 0


def test_bad_input_is_refused_and_writes_nothing(store, db):
    (box,) = boxes(store, "a")
    nameless = store.session("s").mailbox
    for attempt in (
        lambda: nameless.send("a", "x"),
        nameless.receive,
        nameless.deliver,
        lambda: box.send(None, "x"),
        lambda: box.send("b", "x", kind=""),
        lambda: box.send("b", "x", reply_to="$"),
        lambda: box.receive(wait=-1),
        lambda: box.receive(limit=0),
        lambda: box.deliver(after=">"),
        lambda: box.ack(["1-0"]),
    ):
        with pytest.raises(InvalidArgument):
            attempt()
    for body in (object(), "x" * 2**20):
        with pytest.raises(InvalidMessage, match="the mail's body"):
            box.send("b", body)
    assert (nameless.agents(), nameless.latest_id(), nameless.dead_letters(), db.keys()) == (
        [],
        "0-0",
        [],
        [],
    )


def test_a_key_sends_once_for_each_sender(store):
    a, b, c = boxes(store, "a", "b", "c")
    first = a.send("c", "from a", key="k")
    c.ack(*c.receive())
    assert a.send("c", "from a", key="k") == first
    with pytest.raises(Conflict):
        a.send("c", "other", key="k")
    b.send("c", "from b", key="k")
    assert bodies(c.receive()) == ["from b"]


def test_a_broadcast_reaches_every_other_known_agent(store):
    lead, a, b, unknown = boxes(store, "lead", "a", "b", "unknown")
    a.receive()
    lead.send("b", "direct")
    lead.broadcast("all")
    assert [bodies(box.receive()) for box in (lead, a, b, unknown)] == [[], ["all"], ["direct", "all"], []]


def test_a_full_mailbox_refuses_the_sender_and_loses_nothing(make_store):
    lead, full, other = boxes(make_store(mailbox_size=2), "lead", "full", "other")
    other.receive()
    lead.send("full", 1), lead.send("full", 2)
    held = full.receive()
    for attempt in (lambda: lead.send("full", 3), lambda: lead.broadcast(3)):
        with pytest.raises(MailboxFull, match="'full'"):
            attempt()
    assert (bodies(held), other.receive()) == ([1, 2], [])
    lead.broadcast("stop", kind="shutdown")
    full.ack(held[0])
    lead.send("full", 3)
    assert bodies(full.receive()) == [3, "stop"]


def test_replicas_share_a_mailbox(store):
    lead, one, two = boxes(store, "lead", "a", "a")
    for number in range(5):
        lead.send("a", number)
    assert [bodies(one.receive(limit=2)), bodies(two.receive()), one.receive()] == [[0, 1], [2, 3, 4], []]


@pytest.mark.parametrize("method", ["receive", "deliver"])
def test_after_gives_only_new_mail_and_leaves_the_rest(store, method):
    lead, fresh, other = boxes(store, "lead", "a", "a")
    for number in range(150):
        lead.send("a", number)
    mark = fresh.latest_id()
    lead.send("a", "new")
    assert bodies(getattr(fresh, method)(after=mark)) == ["new"]
    assert [(mail.body, mail.tries) for mail in other.receive(limit=200)] == [(n, 1) for n in range(150)]


@pytest.mark.parametrize("method", ["receive", "deliver"])
def test_a_wait_may_outlast_the_socket_timeout(make_store, url, sync_store, method):
    (reader,) = boxes(make_store(f"{url}{'&' if '?' in url else '?'}socket_timeout=0.2"), "a")
    read = getattr(reader, method)
    assert read(wait=0.01) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(read, wait=120)
        assert not wait([waiting], timeout=0.7).done
        boxes(sync_store, "lead")[0].send("a", "at last")
        assert bodies(waiting.result()) == ["at last"]


def test_a_waiting_reader_gets_what_a_dead_one_held(make_store):
    lead, dead, heir = boxes(make_store(mail_ttl=0.05), "lead", "a", "a")
    lead.send("a", "job")
    dead.receive()
    assert [(mail.body, mail.tries) for mail in heir.receive(wait=60)] == [("job", 2)]


def test_mail_that_kills_its_readers_alone_becomes_a_dead_letter(make_store, db):
    lead, reader = boxes(make_store(mail_tries=3), "lead", "a")
    poison = [lead.send("a", body) for body in ("first", "poison", "last")][1]
    batches = []
    while mails := reader.receive():
        batches.append(bodies(mails))
        if "poison" in bodies(mails):
            age_holds(db, "a")
        else:
            reader.ack(*mails)
    assert batches == [["first", "poison", "last"]] * 2 + [["first"], ["poison"], ["last"]]
    (dead,) = lead.dead_letters()
    assert (dead.id, dead.sender, dead.to, dead.body, dead.tries) == (poison, "lead", "a", "poison", 3)
    assert db.xlen("memstore:{s}:mail:a") == 0


def test_many_dead_letters_are_all_listed(url, db):
    with MemStore(url, mail_tries=1) as store:
        lead, reader = boxes(store, "lead", "a")
        for number in range(230):
            lead.send("a", number)
        reader.receive(limit=1000)
        age_holds(db, "a")
        assert reader.receive() == []
        assert bodies(lead.dead_letters()) == list(range(230))


def test_deliver_moves_mail_into_the_history_once(store, db):
    lead, one, two = boxes(store, "lead", "a", "a")
    ids = [lead.send("a", {"n": number}) for number in range(250)]
    one.receive(limit=3)
    assert [mail.id for mail in one.deliver()] == ids
    assert (two.deliver(), two.receive(), db.xlen("memstore:{s}:mail:a")) == ([], [], 0)
    entries = list(store.session("s").history())
    assert [entry.mail["id"] for entry in entries] == ids
    assert (entries[0].agent, entries[0].message) == ("lead", {"role": "user", "content": '{"n":0}'})


def test_deliver_keeps_a_senders_order_behind_mail_that_another_holds(store, db):
    x, y, holder, deliverer = boxes(store, "x", "y", "a", "a")
    x.send("a", "x1")
    holder.receive()
    x.send("a", "x2"), y.send("a", "y1")
    assert bodies(deliverer.deliver()) == ["y1"]
    age_holds(db, "a")
    assert (bodies(deliverer.deliver()), holder.deliver()) == (["x1", "x2"], [])


def test_mail_that_one_replica_could_not_deliver_passes_to_the_one_ahead(make_store, db):
    lead, ahead, behind = boxes(make_store(mail_tries=1), "lead", "a", "a")
    lead.send("a", 1)
    ahead.receive()
    lead.send("a", 2)
    assert (bodies(behind.receive()), behind.deliver(), behind.receive()) == ([2], [], [])
    assert bodies(ahead.deliver()) == [1, 2]

    lead.send("a", 3)
    held = ahead.receive()
    lead.send("a", 4)
    assert (bodies(behind.receive()), behind.deliver()) == ([4], [])
    ahead.ack(*held)
    age_holds(db, "a")
    assert [(mail.body, mail.tries) for mail in behind.receive()] == [(4, 1)]  # Waiting was no try.


@pytest.mark.parametrize("method", ["receive", "deliver"])
def test_a_waiting_reader_does_not_bring_a_deleted_session_back(store, db, method):
    lead, reader = boxes(store, "lead", "a")
    read = getattr(reader, method)
    read()
    store.session("s").delete()
    assert (read(wait=0.02), db.keys()) == ([], [])
    lead.send("a", "anew")
    assert bodies(read()) == ["anew"]


def exercise(store):
    """Goes through every mail script, and gives what a user would see."""
    lead, a, b = boxes(store, "lead", "a", "b")
    lead.send("a", "привет", key="k")
    lead.send("b", "ignored")
    lead.broadcast({"n": 1})
    seen = [bodies(mails := a.receive(limit=1))]
    a.ack(*mails)
    a.receive()
    seen += [bodies(a.deliver(wait=1)), bodies(b.receive(after=mails[0].id, limit=1))]
    session = store.session("s", agent="a")
    with session.turn("q") as turn:
        turn.append(assistant("a"))
        seen.append('from=\\"lead\\"' in dump(turn.context()))
    session.redact(0)
    wait_until(lambda: b.receive() == [] and lead.dead_letters(), "a dead letter")
    lead.broadcast("stop", kind="shutdown")
    return [
        *seen,
        bodies(a.receive(wait=1)),
        bodies(lead.dead_letters()),
        lead.agents(),
        said(session.fork()),
    ]


EXERCISED = [
    *(["привет"], [{"n": 1}], ["ignored"], True),
    *(["stop"], ["ignored"], ["a", "b", "lead"], ["[redacted]", "q", "a"]),
]
IMPATIENT = {"mail_ttl": 0.05, "mail_tries": 2}


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3}, {"legacy_responses": False}], ids=str)
@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("api", ["blocking", "asyncio"])
def test_any_client_will_do(url, api, decode, options):
    client = ready_made(
        url, redis if api == "blocking" else redis.asyncio, decode_responses=decode, **options
    )
    store = MemStore(client, **IMPATIENT) if api == "blocking" else AsyncMemStore(client, **IMPATIENT)
    try:
        assert exercise(blocking_facade(store)) == EXERCISED
    finally:
        blocking_facade(client.close() if api == "blocking" else client.aclose())


@pytest.mark.parametrize("make", [fake_store, fake_async_store])
def test_teams_work_on_a_fake_store(make):
    store = blocking_facade(make(**IMPATIENT))
    assert exercise(store) == EXERCISED
    lead, reader = boxes(store, "lead", "a")
    assert reader.receive(wait=0.05) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.receive, wait=60)
        lead.send("a", "wake up")
        assert bodies(waiting.result()) == ["wake up"]


def test_every_mail_write_survives_a_lost_reply(make_store, proxy):  # noqa: F811
    store = make_store(proxy.url)
    (lead,) = boxes(store, "lead")
    lose_every_first_reply(proxy)
    lead.send("a", "one")
    lead.broadcast("two")
    lead.broadcast("stop", kind="shutdown")
    (late,) = boxes(store, "a")
    (first,) = late.receive(limit=1)
    late.ack(first)
    assert (first.body, first.tries, bodies(late.deliver())) == ("one", 1, ["two", "stop"])
    assert (said(store.session("s")), late.receive()) == (["two"], [])
    assert proxy.lost >= 7
