"""A real Redis, started from deploy/redis, lets each user do its whole job and nothing else."""

import ast
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anthropic
import pytest
import redis

import memstore
from memstore import AsyncMemStore, MemStore, NotReplicated, Policy, Unavailable
from memstore._internal import SessionAdmin, StoreAdmin
from memstore._redis.loader import load_script
from memstore._sessions import undo
from memstore_workers import Worker
from support.acl import DEPLOY, USERS, AclServer, new_passwords, render_acl
from support.bridge import blocking_facade
from support.commands import cli_fixture  # noqa: F401
from support.messages import assistant, call, chat, stored
from support.storage import KEY
from support.waiting import wait_until

PACKAGE = DEPLOY.parent / "memstore"
SMALL = Policy(context_tokens=2000, ttl=3600)


@pytest.fixture
def server(tmp_path):
    with AclServer(tmp_path) as started:
        yield started


@pytest.fixture
def url(server):
    return server.url


def converse(store):
    session = store.session("s", agent="a", policy=Policy(ttl=3600))
    session.append(*chat(20), key="first")
    session.pin("rule", "Be brief.")
    session.remind("Today is Monday.")
    session.context(recall="crates")
    assert session.unpin("rule") and session.search("crates") and session.recall_tool()
    with ThreadPoolExecutor(1) as pool, session.turn("Look.", key="turn") as turn:
        with pytest.raises(memstore.TurnBusy):
            pool.submit(store.session("s").turn(wait=0.2).__enter__).result()
        turn.append(assistant(call("c")), context=turn.context())
        turn.add_result("c", "found")
        turn.rollback()
    assert session.compact("extractive") and session.summaries() and session.status().exists
    return session


def send_mail(store, session):
    theirs = store.session("s", agent="b").mailbox
    assert theirs.receive(wait=0.1, after=theirs.latest_id()) == []
    session.mailbox.send("b", "Never acknowledged.", key="mail")
    wait_until(lambda: theirs.receive() == [] and theirs.dead_letters(), "a dead letter")
    session.mailbox.broadcast("Acknowledged.")
    theirs.ack(*theirs.receive())
    session.mailbox.send("b", "Delivered.")
    assert theirs.deliver() and set(theirs.agents()) == {"a", "b"}


def copy_and_erase(store, session):
    copy = session.fork(id="copy")
    session.export("s.jsonl")
    assert stored(store.import_session("s.jsonl", "imported")) == stored(store.resume("copy"))
    session.redact(list(session.history())[-1].seq)
    session.redact(1)
    session.rewind(10)
    store.session("s", policy=Policy()).append("No longer expiring.")
    assert copy.delete() and store.latest().id == "s" and len(list(store.sessions())) == 2


@pytest.mark.parametrize("api", [MemStore, lambda *a, **k: blocking_facade(AsyncMemStore(*a, **k))])
def test_an_agent_can_use_the_whole_library(server, model, api):
    store = api(server.url_of("agent").removesuffix("0") + "1", mail_ttl=0.05, mail_tries=2)
    session = converse(store)
    send_mail(store, session)
    copy_and_erase(store, session)
    store.close()
    waiting = MemStore(server.url_of("agent"), min_replicas=1, replica_timeout=0.05)
    with waiting, pytest.raises(NotReplicated):
        waiting.session().append("Hello")
    with MemStore(server.url_of("agent")) as plain:
        client = anthropic.Anthropic(base_url=model.url, api_key="test")
        assert plain.session().run(client, "Hello", model="claude-sonnet-5-6", max_tokens=100).text
    assert server.denials() == []


def test_a_worker_and_the_operators_commands_can_do_their_work(server, processes, cli, monkeypatch):
    monkeypatch.setenv("MEMSTORE_SUMMARIZER", "extractive")
    with MemStore(server.url_of("agent")) as store, server.client() as admin:
        session = store.session("s", agent="a", policy=SMALL)
        session.append(*chat(21))
        session.rewind(40)
        session.mailbox.send("b", "Hello")
        admin.delete("memstore:due")
        admin.zadd("memstore:sessions", {"expired": 1})
        admin.sadd("rq:workers:memstore", "rq:worker:dead")
        admin.hset("rq:job:foreign", "data", "x")
        admin.rpush("rq:queue:memstore", "foreign")
        worker = processes.worker("--concurrency", 2, MEMSTORE_REDIS_URL=server.url_of("worker"))
        wait_until(session.summaries, "a summary")
    findings = {finding["check"]: finding["level"] for finding in cli("doctor", "--json").lines}
    assert {findings[check] for check in ("server", "eviction", "persistence", "workers")} == {"ok"}
    worker.terminate()
    assert re.findall("WARNING|ERROR", worker.finish()) == ["WARNING"], "only of the foreign job"
    for command in (
        *("sessions", "top --once", "status s", "show s", "tail s", "search s crates", "context s"),
        *("mail s --send Hi --to b", "mail s", "compact s", "export s -o s.jsonl", "fork s copy"),
        *("import s.jsonl --session again", "rewind copy 4 --yes", "redact s 1 --yes", "delete s --yes"),
    ):
        assert (command, (ran := cli(*command.split())).code) == (command, 0), ran
    assert server.denials() == []


def test_each_user_can_do_its_part_with_an_archive_and_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMSTORE_ARCHIVE_URL", (tmp_path / "archive").as_uri())
    with AclServer(tmp_path) as server:
        with MemStore(server.url_of("agent"), mail_ttl=0.05, mail_tries=2) as plain:
            send_mail(plain, converse(plain))
        monkeypatch.setenv("MEMSTORE_ENCRYPTION_KEYS", KEY)
        with MemStore(server.url_of("agent")) as store, MemStore(server.url_of("operator")) as operator:
            idle, live = store.owner("ada").session(archive_after=0), store.session(policy=SMALL)
            for session in (idle, live):
                session.append(*chat(60))
            work = partial(Worker, server.url_of("worker"), summarizer="extractive", metrics=False)
            work().run(burst=True)
            store._driver.run(undo.redact(live._handle, 10))  # A worker must finish it.
            work().run(burst=True)
            assert idle.status().archived == 120 and live.status().archived > 60
            assert "sealed" in {done.outcome for done in StoreAdmin(operator).rekey()}
            assert [f.check for f in SessionAdmin(operator.session(live.id)).check()] == []
            assert idle.append("Back.") == 120 and idle.archive() and idle.delete()
        assert server.denials() == []


FORBIDDEN = [
    *("FLUSHALL", "FLUSHDB", "KEYS *", "CONFIG SET maxmemory-policy allkeys-lru", "SCRIPT FLUSH"),
    *("ACL LIST", "CLIENT LIST", "CLIENT PAUSE 1", "CLIENT KILL ID 999999", "BGSAVE", "REPLICAOF NO ONE"),
    *("GET other", "SET memstore2:due x", "DEL rq:queue:other", "RENAME memstore:due other", "PUBLISH a b"),
    "EVAL return(redis.call('FLUSHALL')) 0",
    "EVAL return(redis.call('GET','other')) 0",
]
FORBIDDEN_TO = {
    "agent": ["RPUSH rq:queue:memstore x", "HSET rq:job:x data x", "SCAN 0", "INFO", "CONFIG GET masterauth"],
    "worker": ["CONFIG GET masterauth", "LSET memstore:{s}:messages 0 x", "XRANGE memstore:{s}:mail:a - +"],
    "operator": ["HSET rq:job:x data x", "DEL rq:worker:x"],
}


def test_each_user_is_refused_all_else(server):
    for user, own in FORBIDDEN_TO.items():
        with server.client(user) as client:
            for command in FORBIDDEN + own:
                with pytest.raises(redis.ResponseError, match=r"(?i)permission|can't (run|access)"):
                    client.execute_command(*command.split())
    assert {user for user, _, _ in server.denials()} == set(FORBIDDEN_TO)
    for login in ("", "default:x@", "agent:wrong@"):
        store = MemStore(f"redis://{login}127.0.0.1:{server.port}")
        with store, pytest.raises(Unavailable, match="refused the login"):
            store.session().append("Hello")


def test_another_prefix_is_another_store(tmp_path):
    with AclServer(tmp_path, prefix="shop") as server:
        with MemStore(server.url_of("agent"), prefix="shop") as store:
            assert store.session().append("Hello") == 0
        with MemStore(server.url_of("agent")) as store, pytest.raises(Unavailable):
            store.session().append("Hello")


def granted(user):
    (line,) = [line for line in render_acl(new_passwords()).splitlines() if line.split()[1] == user]
    return {name.upper() for name in re.findall(r" \+(\w+)", line)}


def commands_in(lua, known):
    return set(re.findall(r"'([A-Z]+)'", lua)) & known - {
        "READONLY",
        "INCR",
    }  # An error's name, and ZADD's option.


def test_every_command_in_the_source_is_granted_and_no_other(server):
    with server.client() as client:
        known = {name.upper() for name in client.command_list()}
    used = commands_in("".join(path.read_text() for path in PACKAGE.rglob("*.lua")), known)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Tuple) and node.elts and isinstance(node.elts[0], ast.Constant):
                used |= {node.elts[0].value} & known
    of_redis_py = {"CLIENT", "SELECT", "CLUSTER", "COMMAND", "ASKING"}
    of_the_first_release, of_the_sweep = {"BLPOP", "XREAD"}, {"ZRANDMEMBER"}
    used |= {"INFO", "CONFIG", "SUBSCRIBE", "UNSUBSCRIBE", "PING"} | of_the_first_release
    assert granted("operator") - of_redis_py == used - of_the_sweep

    paths = [path for path in (PACKAGE / "_redis/lua").glob("*/*.lua") if path.parent.name != "include"]
    scripts = {path.stem: f"{path.parent.name}/{path.name}" for path in paths}
    of_a_worker = {"clock", "relist", "renew", "status", "read_page", "read_summaries"}
    of_a_worker |= {name for name, path in scripts.items() if path.startswith("compaction/")} - {
        "set_summary"
    }
    of_an_agent = {name for name, path in scripts.items() if not path.startswith("admin/")} - {"read_backlog"}
    of_a_rebuild = {"RENAME"}  # Which no worker makes.
    for user, names in (("worker", of_a_worker), ("agent", of_an_agent)):
        lua = "".join(load_script(scripts[name]).source.decode() for name in names)
        assert (user, commands_in(lua, known) - granted(user) - of_a_rebuild) == (user, set())


@pytest.mark.parametrize(
    ("changed", "prefix", "words"),
    [
        ({"agent": ""}, "memstore", "set REDIS_AGENT_PASSWORD"),
        ({"admin": "hunter2"}, "memstore", "set REDIS_ADMIN_PASSWORD to 16"),
        ({"worker": "hunter2@hunter2 +@all"}, "memstore", "REDIS_WORKER_PASSWORD may hold only"),
        (dict.fromkeys(("agent", "admin"), "hunter2" * 3), "memstore", "a password of its own"),
        ({}, "x ~*", "MEMSTORE_PREFIX may hold only"),
    ],
)
def test_there_is_no_acl_without_sound_passwords(changed, prefix, words):
    with pytest.raises(subprocess.CalledProcessError) as refused:
        render_acl(new_passwords() | changed, prefix)
    assert (refused.value.stdout, words in refused.value.stderr) == ("", True)
    assert "hunter2" not in refused.value.stderr


def test_the_file_holds_no_password():
    passwords = new_passwords()
    assert [user for user in USERS if passwords[user] in render_acl(passwords)] == []
