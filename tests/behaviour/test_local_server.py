"""The local server, and how its program is found. Installs here use a stand-in for rattler."""

import asyncio
import os
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

from memstore._errors import InvalidArgument, Unavailable
from memstore._local import LocalServer, cli_binary, server_binary

START = """
import pathlib, sys
from memstore._local import LocalServer
server = LocalServer(pathlib.Path(sys.argv[1]))
print(server.start())
"""

FAKE_RATTLER = """
import os

class VirtualPackage:
    detect = list

Gateway = dict

async def solve(*args, **kwargs):
    return []

async def install(records, prefix, **kwargs):
    binary = prefix / "bin" / "redis-server"
    binary.parent.mkdir(parents=True)
    binary.write_text("#!/bin/sh\\necho Redis server v=8.0.0")
    binary.chmod(0o755)
    if os.environ.get("FAIL_INSTALL"):
        raise RuntimeError("connection reset")
"""


def connect(server):
    return redis.Redis.from_url(server.url, decode_responses=True)


def python(code, *args):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", code, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert result.returncode == 0, result.stderr
    return result


def pythons(count, code, *args):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: python(code, *args), range(count)))


def program(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(scope="module")
def binary():
    return server_binary()


@pytest.fixture
def root():
    """Short enough to hold a socket, which pytest's own directories may not be."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name).resolve()


@pytest.fixture
def make(root, binary, monkeypatch):
    monkeypatch.setattr("memstore._local.server._SHORT_ROOT", root)
    servers = []

    def make(name="data"):
        servers.append(LocalServer(root / name))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def bare(root, monkeypatch):
    """A machine with an empty PATH and an empty cache. Gives the one directory on PATH."""
    monkeypatch.setenv("PATH", str(root / "bin"))
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
    (root / "rattler.py").write_text(FAKE_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=os.pathsep)
    monkeypatch.delitem(sys.modules, "rattler", raising=False)
    monkeypatch.syspath_prepend(root)
    return root / "bin"


def test_start_and_stop_are_idempotent_and_keep_the_data(make):
    server = make()
    assert (server.is_running(), server.stop(), server.data_dir.exists()) == (False, False, False)
    assert (server.start(), server.start(), server.is_running()) == (True, False, True)
    with connect(server) as client:
        client.set("greeting", "привет")
    assert (server.stop(), server.is_running(), server.stop()) == (True, False, False)
    assert server.start()
    with connect(server) as client:
        assert client.get("greeting") == "привет"


def test_it_is_private_and_durable(make):
    server = make("new/data")
    server.start()
    assert {mode(path) for path in (server.data_dir.parent, server.data_dir, server.socket)} == {0o700}
    assert not [path for path in server.data_dir.rglob("*") if mode(path) & 0o077]
    expected = {
        "port": "0",
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "aof-use-rdb-preamble": "no",
        "maxmemory-policy": "noeviction",
    }
    with connect(server) as client:
        assert client.config_get(*expected) == expected


def test_racing_processes_start_exactly_one(make):
    server = make()
    results = pythons(6, START, server.data_dir)
    assert sorted(result.stdout.strip() for result in results) == ["False"] * 5 + ["True"]
    assert (server.data_dir / "server.log").read_text().lower().count("ready to accept") == 1


def test_it_outlives_its_starter_and_leaves_it_no_child_or_warning(make):
    server = make()
    then = """
import os, signal
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child")
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.killpg(0, signal.SIGINT)
"""
    result = python(START + then, server.data_dir)
    assert (result.stdout, result.stderr) == ("True\nno child\n", "")
    assert server.start() is False


def test_acknowledged_writes_survive_kill_9(make):
    server = make()
    server.start()
    with connect(server) as client:
        for number in range(100):
            client.rpush("log", number)
        os.kill(client.info()["process_id"], signal.SIGKILL)
    assert server.start()
    with connect(server) as client:
        assert client.lrange("log", 0, -1) == [str(number) for number in range(100)]


def test_half_a_script_left_by_a_crash_is_never_applied(make):
    server = make()
    server.start()
    with connect(server) as client:
        client.eval("redis.call('RPUSH', 'log', 'torn') redis.call('SET', 'state', 1)", 0)
    server.stop()
    (file,) = server.data_dir.glob("*/*.incr.aof")
    file.write_bytes(file.read_bytes().partition(b"state")[0])
    server.start()
    with connect(server) as client:
        client.eval("redis.call('RPUSH', 'log', 'whole') redis.call('SET', 'state', 1)", 0)
    server.stop()
    server.start()
    with connect(server) as client:
        assert client.lrange("log", 0, -1) == ["whole"]


def test_start_waits_for_the_data_to_load(make, binary, root, monkeypatch):
    server = make()
    server.start()
    with connect(server) as client, client.pipeline(transaction=False) as pipeline:
        for number in range(5000):
            pipeline.set(number, number)
        pipeline.execute()
    server.stop()
    program(root / "bin" / "redis-server", f'exec {shlex.quote(str(binary))} "$@" --key-load-delay 100')
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
    server.start()
    with connect(server) as client:
        assert client.info()["loading"] == 0
        assert client.dbsize() == 5000


def test_a_failed_start_gives_the_reason_from_the_log(make):
    server = make()
    server.start()
    server.stop()
    [aof] = server.data_dir.glob("appendonlydir/*.incr.aof")
    aof.write_text("damaged\n")
    with pytest.raises(Unavailable, match="Bad file format"):
        server.start()
    assert not server.is_running()
    assert aof.read_text() == "damaged\n"


def test_a_server_that_lost_its_socket_is_reported_and_not_doubled(make, root, monkeypatch):
    server = make()
    server.start()
    moved = server.socket.rename(root / "moved.sock")
    try:
        with monkeypatch.context() as patch:
            patch.setattr("memstore._local.server._PATIENCE_S", 0.05)
            with pytest.raises(Unavailable, match="does not answer"):
                server.start()
            with pytest.raises(Unavailable, match="did not stop"):
                server.stop()
    finally:
        moved.rename(server.socket)


def test_a_locale_that_is_not_installed_does_not_matter(make, monkeypatch):
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    assert make().start()


@pytest.mark.parametrize("name", ["a b%20c#d?db=1", "данные 'a' \"b\" [*]", "two\nlines", "x" * 200])
def test_awkward_paths(make, name):
    server = make(name)
    server.start()
    with connect(server) as client:
        assert client.config_get("dir") == {"dir": str(server.data_dir)}
    assert mode(server.socket.parent) == 0o700


def test_a_long_path_gives_every_process_the_same_socket(root, monkeypatch):
    data_dir = root / ("x" * 200)
    here = LocalServer(data_dir).socket
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(root))
    assert python(START.replace("start()", "socket"), data_dir).stdout.strip() == str(here)
    assert LocalServer(data_dir / "other").socket != here


def test_a_socket_directory_that_others_can_enter_is_refused(make):
    server = make("x" * 200)
    directory = server.socket.parent
    directory.mkdir()
    directory.chmod(0o777)
    for action in (server.start, server.is_running, lambda: server.url):
        with pytest.raises(Unavailable, match="not a directory private to you"):
            action()


def test_spellings_of_one_directory_agree(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.chdir(root)
    (root / "link").symlink_to("data")
    assert {LocalServer(Path(name)).data_dir for name in ("data", "~/data", "link")} == {root / "data"}


@pytest.mark.parametrize("name", ["file", "file/data"])
def test_a_file_is_no_data_directory(make, root, name):
    (root / "file").write_text("kept")
    with pytest.raises(InvalidArgument, match=r"a file stands.*MEMSTORE_DATA_DIR"):
        make(name).start()
    assert (root / "file").read_text() == "kept"


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_data_directory(make):
    server = make()
    server.data_dir.mkdir(mode=0o500)
    with pytest.raises(InvalidArgument, match=r"Permission denied.*MEMSTORE_DATA_DIR"):
        server.start()


def test_an_old_server_is_passed_over_and_the_client_matches(bare):
    program(bare / "redis-server", "echo Redis server v=6.2.14")
    program(bare / "redis-cli", "")
    server = program(bare / "valkey-server", "echo Valkey server v=10.0.1")
    cli = program(bare / "valkey-cli", "")
    assert (server_binary(), cli_binary()) == (server, cli)


def test_without_the_extra_the_error_names_the_old_server_and_both_ways(bare, monkeypatch):
    old = program(bare / "redis-server", "echo Redis server v=6.2.14")
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(Unavailable, match=r"apt install.*install memstore with its `local` extra") as raised:
        server_binary()
    assert f"{old} is version 6.2.14" in str(raised.value)


def test_looking_for_the_client_installs_nothing(bare, root):
    assert cli_binary() is None
    assert not list(root.rglob("redis-server"))


def test_racing_processes_install_once(bare):
    results = pythons(4, "from memstore._local import server_binary; print(server_binary())")
    assert {result.stdout.strip() for result in results} == {str(server_binary())}
    [notice] = "".join(result.stderr for result in results).splitlines()
    assert "installing Redis" in notice


def test_half_an_install_is_never_used(bare, root, monkeypatch):
    monkeypatch.setenv("FAIL_INSTALL", "1")
    with pytest.raises(Unavailable, match=r"download failed \(connection reset\).*apt install.*`local`"):
        server_binary()
    assert not list(root.rglob("redis-server"))
    monkeypatch.delenv("FAIL_INSTALL")
    assert server_binary().is_file()


def test_a_damaged_copy_is_replaced(bare):
    cached = server_binary()
    cached.write_text("")
    assert server_binary() == cached
    assert "v=8" in cached.read_text()


def test_installing_inside_an_event_loop(bare):
    async def main():
        return server_binary()

    assert asyncio.run(main()).is_file()
