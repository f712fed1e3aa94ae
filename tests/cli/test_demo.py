"""`memstore demo`, run as a user runs it, on a local server in the test's own folder."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from memstore import MemStore, MemStoreError, Policy
from memstore._local import LocalServer
from memstore._local.files import is_locked
from memstore.cli._demo.checks import Reports, run_checks
from memstore.cli._demo.children import Children
from memstore.cli._demo.plan import choose_policy, plan_steps
from memstore.cli._demo.replay import Replay
from memstore.cli._demo.run import CONVERSATION, PREFIX, SESSION
from memstore.cli._demo.screen import Screen
from memstore.testing import check_request
from support.commands import cli_fixture  # noqa: F401
from support.terminal import heed_ctrl_c
from support.waiting import wait_until

SAMPLE = [json.loads(line) for line in CONVERSATION.read_text().splitlines()]
DEMO = [sys.executable, "-m", "memstore", "demo"]
QUICK = ["--agents=1", "--workers=1", "--pause=0"]


@pytest.fixture(autouse=True)
def server(isolated, tmp_path, monkeypatch):
    local = LocalServer(tmp_path / "it's here")
    monkeypatch.setenv("MEMSTORE_DATA_DIR", str(local.data_dir))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    yield local
    local.stop()


def run(command, code=0, **env):
    ran = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    output = ran.stdout + ran.stderr
    assert ran.returncode == code, output
    assert "Traceback" not in output
    return output


def demo(*arguments, code=0, **env):
    return run([*DEMO, *QUICK, *arguments], code, **env)


def verdicts(output):
    return {name: word for word, name in re.findall(r"^  (ok|FAILED|n/a) +([a-z ]+):", output, re.MULTILINE)}


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def saved(messages):
    Path("chat.jsonl").write_text("".join(json.dumps(message) + "\n" for message in messages))
    return "chat.jsonl"


def test_the_sample_fills_and_drops_and_its_commands_can_be_pasted(server):
    output = run([*DEMO, "--pause=0"])

    assert list(verdicts(output).values()) == ["ok"] * 5
    rows = re.findall(r"^ +\d+  (agent \d) +[█░#.]{25} +([\d,]+)", output, re.MULTILINE)
    assert {agent for agent, _ in rows} == {"agent 1", "agent 2", "agent 3"}
    sizes = [int(tokens.replace(",", "")) for _, tokens in rows]
    assert any(sizes[n] > sizes[n + 1] for n in range(len(sizes) - 1))
    with MemStore(server.url, prefix=PREFIX) as store:
        session = store.resume(SESSION)
        assert [entry.message for entry in session.history()] == SAMPLE
        summaries = session.summaries()
    assert output.count("summarised messages") == len(summaries) >= 2

    *reads, stop = re.findall(r"^  (.*(?: --raw .*| down))$", output, re.MULTILINE)
    # As in another terminal, which lacks the variable.
    first, newest, state = (run(["sh", "-c", line], MEMSTORE_DATA_DIR="elsewhere") for line in reads)
    assert [json.loads(line)["message"] for line in first.splitlines()] == SAMPLE[:3]
    assert json.loads(newest)["text"] == summaries[-1].text
    assert f"compacted\n{len(summaries)}\n" in state
    run(["/bin/sh", "-c", stop], MEMSTORE_DATA_DIR="elsewhere", PATH="")
    assert not server.is_running()


def test_the_sample_is_a_valid_history_with_parallel_calls():
    assert check_request({"messages": SAMPLE[1:-1]}) == []
    assert any(json.dumps(message).count('"tool_use"') > 1 for message in SAMPLE)


@pytest.mark.long
def test_the_users_settings_and_sessions_are_left_alone(server, url, db, model):
    Path(".env").write_text(
        f"MEMSTORE_REDIS_URL={url}\nMEMSTORE_SUMMARIZER=anthropic\nMEMSTORE_ENABLED=false\n"
        "MEMSTORE_LOG_LEVEL=silent\nMEMSTORE_LOG_FILE=mine.log\nMEMSTORE_PREFIX=memstore\n"
    )
    with MemStore.local() as store:
        mine = store.session(SESSION, policy=Policy(context_tokens=2000))
        mine.append(*SAMPLE)
        assert "waiting for a worker" in mine.status().reason

        assert set(verdicts(demo(**model.env)).values()) == {"ok"}

        assert (mine.status().messages, mine.summaries()) == (len(SAMPLE), [])
    assert (db.keys(), model.requests, Path("mine.log").exists()) == ([], [], False)


@pytest.mark.long
def test_claude_summarises_when_asked_to(model):
    output = demo("--summarizer=anthropic", **model.env)
    assert set(verdicts(output).values()) == {"ok"}
    assert len(model.requests) == output.count("summarised messages") > 0


def test_claude_without_credentials_is_refused_before_anything_starts(server, cli):
    ran = cli("demo", "--summarizer=anthropic")
    ran.refused(2, "set ANTHROPIC_API_KEY")
    assert "--summarizer extractive" in ran.err
    assert not server.data_dir.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "chat.jsonl"),
        ("", "no messages"),
        ('{"role": "user", "content": "Hi"}\n{"role": oops\n{"role": "user", "content": "Hi"}\n', "line 2"),
    ],
)
def test_a_bad_file_is_refused_before_anything_starts(server, cli, content, cause):
    if content is not None:
        Path("chat.jsonl").write_text(content)
    cli("demo", "chat.jsonl").refused(2, cause)
    assert not server.data_dir.exists()


def test_a_short_file_is_said_to_be_so_and_its_text_stays_text():
    output = demo(saved(chat("\x1b[2J[/b] [red]:smile:\x9b\x07", "Hello.")), COLUMNS="120")
    assert r"\x1b[2J[/b] [red]:smile:\x9b\x07" in output
    assert output.replace("\n", "").isprintable()
    assert "too short to need a summary" in output
    assert verdicts(output)["summarised once"] == verdicts(output)["checkpoints tile"] == "n/a"


def test_one_of_several_conversations_is_chosen_and_a_skipped_line_is_named(cli):
    with Path(saved([{"messages": chat("One")}, {"messages": chat("Two", "Yes.")}])).open("a") as file:
        file.write('{"messages": [')
    cli("demo", "chat.jsonl").refused(2, "--conversation N")
    output = demo("chat.jsonl", "--conversation=2")
    assert "2 messages in 1 turn" in output
    assert "memstore: line 3" in output


@pytest.mark.long
def test_two_demos_at_once_take_turns_and_a_small_charset_is_enough():
    command = [*DEMO, *QUICK, saved(chat("Привет", "Hello."))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as other:
        assert "##" in run(command, PYTHONIOENCODING="ascii")
        assert other.wait() == 0


@pytest.mark.long
def test_one_long_tool_loop_is_compacted_within_the_given_budget():
    messages = chat("Read every page.")
    for n in range(40):
        call = {"type": "tool_use", "id": f"c{n}", "name": "read", "input": {"page": n}}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": f"Page {n} says this. " * 15}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    output = demo(saved(messages), "--context-tokens=3000")
    assert set(verdicts(output).values()) == {"ok"}
    assert "of 3,000 tokens" in output
    assert "(the same turn)" in output


def test_a_long_file_is_sampled_and_gets_the_usual_budget():
    messages = chat(*(f"Message number {n}, of no great length." for n in range(20_000)))
    assert 20 <= sum(step.shown for step in plan_steps(messages)) <= 50
    assert choose_policy(messages, None).context_tokens == pytest.approx(50_000, abs=200)


def with_fault(code):
    """Variables that make every Python process of the demo run `code` first."""
    Path("fault").mkdir()
    Path("fault/sitecustomize.py").write_text(textwrap.dedent(code))
    return {"PYTHONPATH": str(Path("fault").resolve())}


def damaged_before_the_checks(command):
    return f"""
        import sys
        if "demo" in sys.orig_argv:
            import os, pathlib, redis
            from memstore.cli._demo import checks
            from memstore._local import LocalServer
            real = checks.run_checks
            def run_checks(session, *rest):
                db = redis.from_url(LocalServer(pathlib.Path(os.environ["MEMSTORE_DATA_DIR"])).url)
                keys = session._handle.keys
                {command}
                return real(session, *rest)
            checks.run_checks = run_checks
    """


def with_extra_text_in_contexts(text):
    return f"""
        import memstore
        real_context = memstore.Turn.context
        def context(turn):
            built = real_context(turn)
            built.messages.append({{"role": "user", "content": {text}}})
            return built
        memstore.Turn.context = context
    """


FAULTS = {
    "messages kept": damaged_before_the_checks(
        'db.lset(keys["messages"], 1, db.lindex(keys["messages"], 1).replace(b"09:10", b"09:11"))'
    ),
    "checkpoints tile": damaged_before_the_checks(
        'db.lset(keys["summaries"], 0, db.lindex(keys["summaries"], 1))'
    ),
    "summarised once": damaged_before_the_checks('db.hincrby(keys["state"], "compacted", 1)'),
    "contexts valid": with_extra_text_in_contexts('[{"type": "text", "text": ""}]'),
    "contexts in budget": with_extra_text_in_contexts('"word " * 9000'),
}


@pytest.mark.parametrize(
    ("checks", "also"),
    [
        (["messages kept", "contexts valid"], []),
        (["summarised once"], []),
        (["checkpoints tile", "contexts in budget"], ["summarised once"]),  # The workers' logs disagree too.
    ],
)
@pytest.mark.long
def test_each_check_can_fail_the_demo(checks, also):
    found = verdicts(demo(code=1, **with_fault("".join(textwrap.dedent(FAULTS[name]) for name in checks))))
    assert {name for name, word in found.items() if word == "FAILED"} == {*checks, *also}


def test_the_checks_notice_what_is_lost_doubled_reordered_or_repeated(sync_store):
    session = sync_store.session("s")
    session.append(*SAMPLE)
    done = [(summary.start, summary.end) for summary in session.compact("extractive").summaries]

    def failed(messages=SAMPLE, ranges=done, failures=()):
        checks = run_checks(session, messages, Reports([], ranges, failures), 1000)
        return [check.name for check in checks if check.passed is False]

    assert failed() == []
    for messages in (SAMPLE + SAMPLE[-1:], SAMPLE[:-1], SAMPLE[::-1]):
        assert failed(messages) == ["messages kept"]
    assert failed(ranges=done * 2) == failed(ranges=[]) == failed(failures=["x"]) == ["summarised once"]


@pytest.mark.long
def test_a_failing_summariser_fails_the_demo():
    Path("mine.py").write_text("def summarize(request):\n    raise KeyError\n")
    output = demo("--summarizer=mine:summarize", code=1)
    assert "a compaction failed: the summariser raised KeyError" in output
    assert verdicts(output)["messages kept"] == "ok"


NOTE_CHILDREN = """
    import fcntl, os, sys
    for kind in ("agent", "worker"):
        if f"memstore.cli._demo.{kind}" in sys.orig_argv:
            held = os.open(f"{kind}.pid", os.O_WRONLY | os.O_CREAT)
            fcntl.flock(held, fcntl.LOCK_EX)
            os.write(held, b"%d" % os.getpid())
"""


def running_children():
    """Each child holds a lock on its file for as long as it lives."""
    return [kind for kind in ("agent", "worker") if is_locked(Path(f"{kind}.pid"))]


@pytest.mark.parametrize(
    ("target", "number", "code", "said"),
    [
        ("terminal", signal.SIGINT, 130, "memstore down"),
        ("demo", signal.SIGTERM, 143, "memstore down"),
        ("demo", signal.SIGKILL, -9, ""),
        ("agent", signal.SIGKILL, 1, "agent 1 was killed by signal 9"),
        ("worker", signal.SIGKILL, 1, "worker 1 was killed by signal 9"),
    ],
)
def test_no_child_is_left_however_it_ends(target, number, code, said):
    with subprocess.Popen(
        [*DEMO, *QUICK, "--pause=60"],
        env=os.environ | with_fault(NOTE_CHILDREN),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=heed_ctrl_c,
    ) as process:
        try:
            assert any("process   context" in line for line in process.stdout)
            assert running_children() == ["agent", "worker"]
            pids = {kind: int(Path(f"{kind}.pid").read_text()) for kind in ("agent", "worker")}
            os.kill({"terminal": -process.pid, "demo": process.pid, **pids}[target], number)
            output = process.stdout.read()
            assert process.wait() == code, output
            assert said in output
            assert "Traceback" not in output
            wait_until(lambda: not running_children(), "the children to end")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_child_that_says_nothing_is_given_up_on(sync_store):
    with Children(os.environ | with_fault("import time; time.sleep(600)")) as children:
        replay = Replay(sync_store.session("s"), Policy(), children, Screen(Policy()), patience=0.1)
        with pytest.raises(MemStoreError, match="gave up waiting for its processes to start"):
            replay.start(1, 1, "extractive")
