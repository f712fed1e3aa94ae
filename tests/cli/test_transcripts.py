import contextlib
import os
import pty
import select
import subprocess

import pytest

from support.commands import MEMSTORE, cli_fixture  # noqa: F401
from support.messages import chat, stored, user
from support.transcripts import event, exported, jsonl, parsed
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def aimed(monkeypatch, url, isolated):
    monkeypatch.setenv("MEMSTORE_REDIS_URL", url)


@pytest.fixture
def run(cli):
    def run(*arguments, given="", code=0):
        ran = cli(*arguments, stdin=given)
        assert ran.code == code, ran.err
        return ran.out, ran.err

    return run


def test_a_session_goes_out_and_comes_back(run, cli, sync_store, tmp_path):
    messages = [user("Привет, 世界"), *chat(1)]
    (tmp_path / "in.jsonl").write_text(jsonl(*messages) + '{"role": "us', encoding="utf-8")
    out, err = run("import", "in.jsonl", "--session", "s")
    assert out == "s\n" and "warning: line 4" in err and "Imported 3 messages" in err
    assert "Nothing to add" in run("import", "in.jsonl", "--session", "s")[1]

    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    ran = subprocess.run([*MEMSTORE, "export", "s"], capture_output=True, env=ascii_only, check=True)
    assert "Привет, 世界".encode() in ran.stdout and ran.stderr == b""
    copied = cli("import", "-", "--session", "copy", "--json", stdin=ran.stdout.decode())
    assert copied.json == {"id": "copy", "messages": 3, "new": True}
    assert list(sync_store.session("copy").history()) == list(sync_store.session("s").history())
    assert run("export", "copy", "--messages", "--output", "bare.jsonl")[0] == ""
    assert parsed((tmp_path / "bare.jsonl").read_bytes()) == messages


def test_what_is_left_out_is_said_on_standard_error(run):
    lines = [event("q", None, user("q")), event("s", None, user("task"), isSidechain=True)]
    out, err = run("import", "-", "--session", "s", given=jsonl(*lines))
    assert out == "s\n" and "warning: left out 1 line from subagents\n" in err


def test_one_of_several_conversations_is_chosen(run, sync_store):
    content = jsonl({"messages": chat(1)}, {"messages": chat(1, 5)})
    assert "--conversation N" in run("import", "-", given=content, code=2)[1]
    out, _ = run("import", "-", "--conversation", "2", given=content)
    assert stored(sync_store.resume(out.strip())) == chat(1, 5)


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["export", "typo", "--output", "out"], 3, "no session 'typo'"),
        (["export", "s", "--messages", "--markdown"], 2, "not both"),
        (["export", "s", "--output", "nowhere/out"], 2, "nowhere/out': No such file"),
        (["import", "missing.jsonl"], 2, "'missing.jsonl': No such file"),
        (["import", "."], 2, "Is a directory"),
        (["import", "-", "--session", "s"], 1, "other content"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(
    run, sync_store, db, tmp_path, arguments, code, complaint
):
    sync_store.session("s").append("hello")
    keys = set(db.keys())
    out, err = run(*arguments, given=jsonl(user("other")), code=code)
    assert out == "" and complaint in err and err.count("\n") == 1
    assert set(db.keys()) == keys and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("turns", [1, 2000])
def test_a_closed_pipe_is_quiet(sync_store, turns):
    sync_store.session("s").append(*chat(turns))
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([*MEMSTORE, "export", "s"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ran.stderr == b""


@pytest.mark.parametrize("form", ["full", "messages", "markdown"])
def test_exported_text_cannot_drive_a_terminal(run, sync_store, form):
    session = sync_store.session("s")
    session.append("a\x1b[2J\x9b2J\x07\x7f\r\x08z")
    out, _ = run("export", "s", *([] if form == "full" else [f"--{form}"]))
    assert "2J" in out and out.replace("\n", "").isprintable()
    assert out.encode() == exported(session, form)


def test_a_long_import_shows_progress_and_can_be_stopped(db):
    screen, terminal = pty.openpty()
    shown = bytearray()
    process = subprocess.Popen(
        [*MEMSTORE, "import", "-"],
        stdin=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        bufsize=0,
    )

    def feed():
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(jsonl(*chat(20)).encode())
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return shown

    try:
        wait_until(lambda: b"Reading" in feed(), "the progress bar")
        process.terminate()
        wait_until(lambda: feed() and process.poll() is not None, "the import to stop")
    finally:
        process.kill()
        process.communicate()
        os.close(screen)
        os.close(terminal)
    assert process.returncode == 130
    assert db.keys() == []
