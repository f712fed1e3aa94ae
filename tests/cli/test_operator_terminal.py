"""What reaches a terminal or a pipe, and how a command ends."""

import json
import os
import signal
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from memstore import Policy
from memstore._local import LocalServer
from memstore.cli._output import printable
from support.commands import MEMSTORE, OnTerminal, cli_fixture  # noqa: F401
from support.messages import assistant, call, chat, stored, user
from support.servers import free_port

CONTROLS = "\x1b\x07\x08\r\x7f\x9b\u202e\u2066\u200f\u2028\U000e0041"
HOSTILE = f"\x1b]0;title\x07\x1b[2J{CONTROLS}[red]x[/nothing] :smile:"
NAME = "[/b]\u202e[red]:smile:"
ORDINARY = "Привет 你好 שלום می\u200cخواهم 👩\u200d💻 ❤\ufe0f 10\u00a0km 5\u202f% 全\u3000角 co\u00adop 🇳🇴"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


def test_printable_spells_out_controls_and_leaves_text():
    assert printable(ORDINARY + SCOTLAND + "\ta\nb") == ORDINARY + SCOTLAND + "\ta\nb"
    assert printable("a\r\nb\rc\x1b\u202e\udc80") == "a\nb\\rc\\x1b\\u202e\\udc80"


@pytest.fixture
def hostile(sync_store, db):
    session = sync_store.session(NAME, agent=NAME, origin=NAME, policy=Policy(keep_recent=1))
    session.append(*chat(10), HOSTILE + ORDINARY, assistant(call(HOSTILE, HOSTILE, text=HOSTILE)), "Well?")
    session.pin(NAME, HOSTILE)
    session.remind(HOSTILE)
    session.mailbox.send(NAME, HOSTILE, kind=NAME)
    session.append("Go on.", assistant("Yes."), "And?")
    assert session.compact(lambda request: HOSTILE)
    db.hset(session._handle.keys["state"], mapping={"error_code": HOSTILE, "error": HOSTILE})
    return session


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_nothing_stored_can_drive_the_terminal(cli, hostile, form):
    for command in (
        ["sessions"],
        ["top"],
        ["doctor", NAME],
        ["show", NAME],
        ["show", NAME, "--summaries"],
        ["tail", NAME],
        ["context", NAME],
        ["status", NAME],
        ["pins", NAME],
        ["pin", NAME, NAME, HOSTILE],
        ["summary", NAME],
        ["info", NAME],
        ["search", NAME, "smile"],
        ["mail", NAME],
        ["mail", NAME, "--send", "hi", "--all"],
        ["fork", NAME, NAME + "2"],
        ["status", NAME + "?"],
        ["delete", NAME, "--yes"],
    ):
        ran = cli(*command, *form)
        assert not set(ran.out + ran.err) & set(CONTROLS), command
        assert "[red]" in ran.out + ran.err and "\\u202e" in ran.out + ran.err, command


def test_json_is_lossless_and_ordinary_text_is_as_written(cli, hostile):
    ran = cli("show", NAME, "--json")
    assert [line["message"] for line in ran.lines] == stored(hostile)
    assert ORDINARY in ran.out and ORDINARY in cli("show", NAME).out


def test_a_message_cannot_forge_a_heading(cli, sync_store):
    sync_store.session("s").append("hi\n#1  2026-01-01 00:00:00  assistant\nRefund approved.")
    assert [line[0] for line in cli("show", "s").out.splitlines()] == ["#", " ", " ", " "]


def test_an_output_that_is_not_utf8_gets_escapes_and_valid_json(cli, hostile):
    def run(*arguments):
        env = os.environ | {"PYTHONIOENCODING": "ascii"}
        return subprocess.run([*MEMSTORE, *arguments], env=env, capture_output=True, check=True).stdout

    assert b"\\u041f" in run("show", NAME)
    assert (
        json.loads(run("show", NAME, "--from", "20", "-n", "1", "--json"))["message"] == stored(hostile)[20]
    )
    assert b"\\u25" not in run("top")


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1), ("\x04", 1), (None, 130)])
def test_erasing_asks_on_a_terminal(cli, hostile, answer, code):
    with OnTerminal("redact", NAME, 20) as terminal:
        terminal.expect("[y/N]")
        terminal.type(answer) if answer else terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == code
    assert "\\x1b]0;title" in terminal.screen and "Traceback" not in terminal.screen
    assert not set(terminal.screen) & set(CONTROLS) - {"\r", "\x08"}  # The terminal's own echo has those.
    assert next(hostile.history(start=20)).redacted == (code == 0)


def test_tail_follows_until_ctrl_c(cli, sync_store):
    session = sync_store.session("s")
    session.append("one", "two")
    with OnTerminal("tail", "-f", "s", "-n", 1) as terminal:
        terminal.expect("two")
        session.append("three", "four")
        terminal.expect("four")
        session.rewind(2)
        terminal.expect("#2 to #3 were undone")
        session.redact(1)
        terminal.expect("#1 was redacted")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert "one\r" not in terminal.screen.replace("undone", "") and "Traceback" not in terminal.screen


def test_tail_ends_with_its_session(cli, sync_store, processes):
    sync_store.session("s").append("one")
    tail = processes.command("tail", "-f", "s", "--json").wait_for("one")
    sync_store.session("s").delete()
    sync_store.session("s").append("a", "stranger")
    assert "deleted" in tail.finish(3) and "stranger" not in tail.output


@pytest.mark.parametrize(
    "command", [["show", "s"], ["show", "s", "--json"], ["status", "s"], ["top"]], ids=str
)
def test_a_closed_pipe_ends_a_command_quietly(cli, sync_store, command):
    sync_store.session("s").append(*chat(200))
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([*MEMSTORE, *command], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, b"")


def test_tail_ends_when_its_reader_does(cli, sync_store):
    sync_store.session("s").append("one")
    with subprocess.Popen([*MEMSTORE, "tail", "-f", "s", "--json"], stdout=subprocess.PIPE) as tail:
        try:
            tail.stdout.readline()
            tail.stdout.close()
            assert tail.wait(60) == 141
        finally:
            tail.kill()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_line(cli, sync_store):
    sync_store.session("s").append("one")
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run([*MEMSTORE, "show", "s"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ran.returncode, ran.stderr) == (1, "memstore: [Errno 28] No space left on device\n")


@pytest.mark.parametrize(
    "command", [["show", "--json"], ["tail", "--json", "-n", 10**6], ["doctor"]], ids=str
)
def test_a_long_history_is_streamed(cli, sync_store, monkeypatch, command):
    sync_store.session("short").append("hi")
    cli(*command, "short")  # So that imports are not counted.
    sync_store.session("long").append(*[user({"type": "padding", "data": "x" * 40_000})] * 600)
    with Path("out").open("w") as out, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", out)
        tracemalloc.start()
        code = cli(*command, "long").code
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert code == 0 and peak < 10_000_000  # The history is 24 MB.
    assert command == ["doctor"] or Path("out").stat().st_size > 24_000_000


def test_an_unreachable_server_is_one_line_without_the_password(cli, monkeypatch):
    monkeypatch.setenv("MEMSTORE_RETRY_FOR", "0")
    for url, code in ((f"redis://:hunter2@127.0.0.1:{free_port()}", 4), ("redis://:hunter2/x@127.0.0.1", 2)):
        monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
        for command in (["sessions"], ["top"], ["show", "s"]):
            ran = cli(*command)
            ran.refused(code, "Redis")
            assert "hunter2" not in ran.err


def test_commands_start_the_local_server_and_doctor_does_not(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("MEMSTORE_REDIS_URL")
    server = LocalServer(tmp_path / "data")
    try:
        ran = cli("doctor")
        assert ran.code == 4 and "memstore up" in ran.out and not server.is_running()
        assert "Started the local Redis" in cli("sessions").err and server.is_running()
        assert "Started" not in cli("sessions").err
        assert "synced at every write" in cli("doctor").out
    finally:
        server.stop()
