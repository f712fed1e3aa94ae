import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.cells import cell_len

from memstore import MemStore, Policy
from memstore._internal import SessionAdmin
from support.commands import OnTerminal, cli_fixture  # noqa: F401
from support.messages import chat
from support.servers import RedisServer
from support.waiting import wait_until

SMALL = Policy(context_tokens=4000)
ROOT = Path(__file__).parents[2]


def server_time(db):
    seconds, microseconds = db.time()
    return seconds + microseconds / 1e6


def test_one_frame_when_not_on_a_terminal(cli, sync_store, db):
    assert "no sessions yet" in cli("top").out
    sync_store.session("quiet").append("hi")
    sync_store.session("behind", policy=SMALL).append(*chat(50))
    db.zadd("memstore:due", {"behind": server_time(db) - 630, "later": server_time(db) + 600})
    ran, tokens = cli("top"), sync_store.session("behind").status().tokens
    assert ran.code == 0 and "\x1b" not in ran.out
    for words in (
        "Sessions  2",
        "1 due, the oldest for 10 min",
        "1 running or put off",
        "Workers   none",
        "█",
    ):
        assert words in ran.out
    row = next(line for line in ran.out.splitlines() if line.startswith("behind")).split()
    assert {f"{tokens:,}", f"{tokens / 4000:.0%}", "due"} <= set(row)
    frame = cli("top", "--json", "-n", 1).json
    assert (frame["sessions"], frame["due"], frame["oldest_due"]) == (2, 1, "behind")
    assert [(line["id"], line["chart"][0], line["chart"][-1]) for line in frame["newest"]] == [
        ("behind", 0, tokens)
    ]


@pytest.mark.parametrize("columns", [44, 60, 80, 100, 200])
def test_a_frame_fits_the_screen_and_keeps_its_figures(cli, sync_store, monkeypatch, columns):
    for id in (None, "長" * 100):
        sync_store.session(id, policy=SMALL).append(*chat(50))
    monkeypatch.setenv("COLUMNS", str(columns))
    lines, tokens = cli("top").out.splitlines(), sync_store.latest().status().tokens
    assert max(map(cell_len, lines)) <= columns
    assert all({f"{tokens:,}", f"{tokens / 4000:.0%}", "due"} <= set(line.split()) for line in lines[-2:])


def test_the_chart_is_the_size_that_the_session_had(sync_store, db):
    session, times, sizes = sync_store.session("s"), [], []

    def note():
        # Stored times are rounded to a millisecond, so each reading stands clear of its neighbours.
        time.sleep(0.003)
        times.append(server_time(db))
        sizes.append(session.status().tokens)
        time.sleep(0.003)

    note()
    for step in range(24):
        last = session.append(*chat(1 + step % 5, filler=6))
        if step % 5 == 2:
            session.rewind(last - 1)
        note()
        if step % 8 == 6:
            assert session.compact(lambda request: "Crates were moved.")
            note()
    assert SessionAdmin(session).sizes_at(times) == sizes


def test_threads_are_counted_as_the_processes_that_they_are(cli, sync_store, processes):
    Path("held.py").write_text("import threading\ndef summarise(request):\n    threading.Event().wait()\n")
    worker = processes.worker("--concurrency", 3, "--summarizer", "held:summarise")
    processes.worker("--concurrency", 1, "--summarizer", "extractive", MEMSTORE_PREFIX="other").wait_for(
        "started"
    )
    sync_store.session("s", policy=SMALL).append(*chat(50))

    def working():
        frame = cli("top", "--json").json
        seen = [(w["pid"], w["threads"], w["busy"], w["alive"]) for w in frame["workers"]]
        return seen == [(worker.pid, 3, 1, True)] and frame["newest"][0]["state"] == "compacting"

    wait_until(working, "one process with one of three threads busy")
    assert "1 running, 1 of 3 threads busy" in cli("top").out
    assert "1 running, with 1 of 3 threads busy" in cli("doctor").out


def test_a_killed_worker_is_not_counted_once_it_has_been_silent(cli, db, processes):
    worker = processes.worker("--concurrency", 2, "--summarizer", "extractive")
    wait_until(lambda: db.scard("rq:workers:memstore") == 2, "the threads to register")
    worker.kill()
    worker.wait()
    threads = db.smembers("rq:workers:memstore")
    long_ago = datetime.fromtimestamp(server_time(db) - 40, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    for thread in threads:
        db.hset(thread, "last_heartbeat", long_ago)
    assert "Workers   none" in cli("top").out and f":{worker.pid}  silent for" in cli("top").out
    assert f":{worker.pid} has been silent" in cli("doctor").out
    for thread in threads:  # A thread does not report during a job.
        db.hset(thread, "state", "busy")
    assert "1 running, 2 of 2 threads busy" in cli("top").out
    db.delete(*threads)  # They expire, and their names stay.
    assert cli("top", "--json").json["workers"] == []


def test_the_cost_does_not_grow_with_the_sessions(cli, sync_store, db):
    for number in range(60):
        sync_store.session(f"s{number}").append("hi")
    copy = """
        local state = redis.call('DUMP', 'memstore:{s0}:state')
        for n = ARGV[1], ARGV[2] do
          redis.call('RESTORE', 'memstore:{old' .. n .. '}:state', 0, state)
          redis.call('ZADD', 'memstore:sessions', n, 'old' .. n)
          redis.call('ZADD', 'memstore:due', n, 'old' .. n)
        end
    """

    def cost():
        db.config_resetstat()
        assert cli("sessions").code == cli("top").code == 0
        calls = {name: figures["calls"] for name, figures in db.info("commandstats").items()}
        assert not calls.keys() & {"cmdstat_keys", "cmdstat_scan"}
        return sum(calls.values()), db.info("stats")["total_net_output_bytes"]

    db.eval(copy, 0, 1, 1000)
    cost()  # Loads the scripts.
    few = cost()
    for start in range(1001, 100_000, 11_000):
        db.eval(copy, 0, start, start + 10_999)
    assert db.zcard("memstore:sessions") == 100_060
    assert cost() == pytest.approx(few, rel=0.1)


def test_the_live_view_follows_changes_rides_out_an_outage_and_leaves_on_q(cli, monkeypatch, tmp_path):
    with RedisServer(tmp_path) as server, MemStore(server.url) as store:
        monkeypatch.setenv("MEMSTORE_REDIS_URL", server.url)
        monkeypatch.setenv("MEMSTORE_RETRY_FOR", "0")
        with OnTerminal("top", "--interval", 0.1) as terminal:
            terminal.expect("no sessions yet")
            store.session("first").append("hi")
            terminal.expect("first")
            server.kill()
            terminal.expect("Trying again")
            server.start()
            store.session("second").append("hi")
            terminal.expect("second")
            assert not terminal.echoes
            terminal.type("q")
            assert terminal.finish() == 0 and terminal.echoes


def test_ctrl_c_gives_the_terminal_back(cli):
    with OnTerminal("top") as terminal:
        terminal.expect("no sessions yet")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130 and terminal.echoes
    assert "\x1b[?1049l" in terminal.screen and "Traceback" not in terminal.screen


def test_once_on_a_terminal_does_not_take_the_screen(cli):
    with OnTerminal("top", "--once") as terminal:
        assert terminal.finish() == 0
    assert "Backlog" in terminal.screen and "\x1b[?1049h" not in terminal.screen


def test_the_picture_script_draws_top_with_nothing_of_this_machine(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "picture.py", "top.svg", "--seconds", "1"], check=True)
    for picture in (Path("top.svg"), ROOT / "docs" / "top.svg"):
        words = {text.text for text in ElementTree.parse(picture).findall(".//{*}text")}
        assert {"checkout-incident", "TREND", "Backlog"} <= words
        assert all(word.startswith("worker-") for word in words if ":" in word and not word[0].isdigit())
        assert not any("/" in word for word in words) and "url(" not in picture.read_text()
