"""The shipped Redis keeps its data through a crash, and docs/operations.md's backup restores."""

import subprocess

import pytest

from memstore import MemStore, Policy
from memstore._local import cli_binary
from memstore_workers import Worker
from support.acl import AclServer
from support.messages import chat, stored
from support.waiting import wait_until

SMALL = Policy(context_tokens=2000)


def fill(server):
    with MemStore(server.url_of("agent")) as store:
        session = store.session("s", agent="a", policy=SMALL)
        session.append(*chat(20))
        session.compact("extractive")
        session.mailbox.send("b", "Still waiting.")
        store.session("due", policy=SMALL).append(*chat(20))


def assert_whole(server):
    Worker(server.url_of("worker"), summarizer="extractive", concurrency=1).run(burst=True)
    with MemStore(server.url_of("agent")) as store:
        assert [(stored(s), len(s.summaries())) for s in store.sessions()] == [(chat(20), 1)] * 2
        assert [mail.body for mail in store.session("s", agent="b").mailbox.receive()] == ["Still waiting."]


def test_a_killed_server_comes_back_whole(tmp_path):
    with AclServer(tmp_path) as server:
        fill(server)
        server.kill()
        server.start()
        assert_whole(server)


def test_half_a_script_left_by_a_crash_is_never_applied(tmp_path):
    with AclServer(tmp_path) as server, server.client() as client:
        fill(server)
        client.eval("redis.call('RPUSH', 'log', 'torn') redis.call('SET', 'last-word', 1)", 0)
        server.kill()
        (file,) = tmp_path.glob("*/*.incr.aof")
        file.write_bytes(file.read_bytes().partition(b"last-word")[0])
        server.start()
        client.eval("redis.call('RPUSH', 'log', 'whole') redis.call('SET', 'last-word', 1)", 0)
        wait_until(lambda: not file.exists(), "the rewrite")
        server.kill()
        server.start()
        assert client.lrange("log", 0, -1) == ["whole"]
        assert_whole(server)


def test_a_backup_restores_and_survives_the_next_restart(tmp_path, monkeypatch):
    if not (cli := cli_binary()):
        pytest.skip("needs redis-cli")
    (new := tmp_path / "new").mkdir()
    with AclServer(tmp_path, "--repl-diskless-sync-delay", "0") as server:
        fill(server)
        monkeypatch.setenv("REDISCLI_AUTH", server.passwords["admin"])
        backup = [cli, "-h", "127.0.0.1", "-p", str(server.port), "--user", "admin", "--rdb", "backup.rdb"]
        subprocess.run(backup, check=True, capture_output=True)
    (tmp_path / "backup.rdb").rename(new / "appendonly.aof")
    with AclServer(new) as restored:
        restored.kill()
        restored.start()
        assert_whole(restored)
