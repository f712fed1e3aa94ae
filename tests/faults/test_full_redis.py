"""A full Redis refuses each kind of write whole, and still serves reading and erasing."""

import io

import pytest

from memstore import MemStore, Unavailable
from memstore._search import indexing
from memstore._search.index import Scope
from support.messages import assistant, chat, stored
from support.servers import RedisServer
from support.storage import KEY


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("full")) as server:
        yield server


@pytest.fixture
def client(server):
    with server.client() as client:
        client.flushall()
        yield client
        client.config_set("maxmemory", 0)


@pytest.fixture
def store(make_store, server, client):
    return make_store(server.url)


@pytest.fixture
def session(store):
    session = store.session("s", agent="ann")
    session.append(*chat(10))
    session.compact(lambda request: "Crates were moved.")
    session.append(*chat(10, start=10))
    session.pin("rule", "Be brief.")
    store.session("s", agent="bob").mailbox.send("ann", "Hello.")
    session.mailbox.send("bob", "Hello.")
    return session


def everything(client):
    """Leases aside. They expire, and a refused write may free its own."""
    keys = [key for key in client.scan_iter() if not key.endswith(":turn")]
    return {key: client.execute_command("DUMP", key, NEVER_DECODE=True) for key in keys}


def exported(session):
    session.export(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


WRITES = {
    "append": lambda store, session: session.append("x"),
    "append with a key": lambda store, session: session.append("x", "y", key="k"),
    "append to a new session": lambda store, session: store.session("new").append("x"),
    "turn": lambda store, session: session.turn("x").__enter__(),
    "turn with a key": lambda store, session: session.turn("x", key="k").__enter__(),
    "pin": lambda store, session: session.pin("p", "x"),
    "remind": lambda store, session: session.remind("x"),
    "send": lambda store, session: session.mailbox.send("bob", "x", key="k"),
    "send to a new agent": lambda store, session: session.mailbox.send("cy", "x"),
    "broadcast": lambda store, session: session.mailbox.broadcast("x"),
    "shutdown": lambda store, session: session.mailbox.send("bob", "x", kind="shutdown"),
    "deliver": lambda store, session: session.mailbox.deliver(),
    "compact": lambda store, session: session.compact(lambda request: "Short."),
    "fork": lambda store, session: session.fork(id="new"),
    "import": lambda store, session: store.import_session(exported(session), "new"),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_full_redis_refuses_each_write_and_changes_nothing(store, session, client, name):
    before = everything(client)
    client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="is full, so nothing was written; raise maxmemory"):
        WRITES[name](store, session)
    client.config_set("maxmemory", 0)
    assert everything(client) == before
    assert session.append("There is room again.") == 40


def test_a_turn_that_meets_a_full_redis_keeps_what_it_had_stored(session, client):
    with session.turn("Asked.") as turn:
        turn.append(assistant("Begun."))
        client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="is full"):
            turn.append(assistant("Refused."))
    assert [message["content"] for message in stored(session)[40:]] == ["Asked.", "Begun."]
    assert session.status().turn_holder is None


def test_a_summary_that_meets_a_full_redis_is_not_half_committed(session, client):
    before = session.summaries()
    outcome = session.compact(lambda request: client.config_set("maxmemory", 1) and "Short.")
    assert (outcome.outcome, outcome.error.code, session.summaries()) == ("failed", "persistence", before)
    assert "is full" in outcome.reason
    client.config_set("maxmemory", 0)
    assert session.compact(lambda request: "Short.").summaries[0].start == before[0].end


def test_a_full_redis_still_reads_searches_exports_and_deletes(session, server, client):
    context, export = dict(session.context()), exported(session).read()
    client.config_set("maxmemory", 1)
    client.script_flush()
    with MemStore(server.url) as cold:
        session = cold.resume("s", agent="ann")
        assert [found.id for found in cold.sessions()] == ["s"]
        assert (stored(session), dict(session.context())) == (chat(20), context)
        assert (session.status().messages, len(session.summaries())) == (40, 1)
        assert session.search("q3")[0].seq == 6
        assert exported(session).read() == export
        assert session.delete()
    assert client.keys() == []


ERASURES = {
    "redact": lambda ada, session: session.redact(0),
    "redact mail": lambda ada, session: session.redact(1),
    "delete": lambda ada, session: session.delete(),
    "owner.delete": lambda ada, session: ada.delete(),
}


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("name", ERASURES)
def test_a_full_redis_lets_every_step_of_an_erasure_through(server, client, tmp_path, name, is_archived):
    """If it refused a later step, the error would say that nothing was written."""
    storage = {"archive_url": tmp_path.as_uri(), "encryption_keys": [KEY]} if is_archived else {}
    with MemStore(server.url, **storage) as store:
        ada = store.owner("ada")
        session, lead = ada.session("s", agent="ann"), ada.session("s", agent="lead")
        ada.session("other").append(*chat(2))
        session.append("The code is quokka.")
        assert session.mailbox.receive() == ada.session("s", agent="bob").mailbox.receive() == []
        lead.mailbox.broadcast("The word is wombat.")
        session.mailbox.deliver()
        session.append(*chat(60, filler=20))
        if is_archived:
            session.archive()
        for scope in (session._scope, Scope.of_owner(session._handle.backend, "ada")):
            store._driver.run(indexing.update(scope, None, lambda: False))
        assert len(client.keys("*search")) == 2
        word = "wombat" if "mail" in name else "quokka"
        assert ada.search(word)

        client.config_set("maxmemory", 1)
        ERASURES[name](ada, session)
        client.config_set("maxmemory", 0)
        assert not ada.search(word)
        assert not any(word.encode() in dumped for dumped in everything(client).values())
