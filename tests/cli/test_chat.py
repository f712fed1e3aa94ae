"""The chat's rules, through a pipe. It runs in this process, so that a test can act between two lines."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from memstore import Policy, TranscriptManager
from memstore._logging import logger
from memstore._messages.text import text_of
from memstore.cli import main
from memstore.cli._chat.screen import Screen
from memstore.testing import Reply
from support.bridge import client_for
from support.waiting import wait_until

RECALL = [{"type": "tool_use", "name": "recall", "input": {"query": "order"}}]
LONG_TALK = ["a question " * 40, {"role": "assistant", "content": "an answer " * 40}] * 12


@pytest.fixture
def chat(url, model, monkeypatch, capsys):
    """Runs the command. A line that is a function is called when the chat comes to read it."""
    for name, value in (model.env | {"MEMSTORE_REDIS_URL": url}).items():
        monkeypatch.setenv(name, value)
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(arguments, *lines):
        def typed():
            for line in lines:
                if callable(line):
                    line()
                else:
                    yield (line if isinstance(line, bytes) else line.encode()) + b"\n"
            yield b""

        stdin = SimpleNamespace(isatty=lambda: False, buffer=SimpleNamespace(readline=typed().__next__))
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "argv", ["memstore", "chat", *arguments.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    yield run
    logger.setLevel(0)
    assert model.refusals == []


def said(store, id="s"):
    return [text_of(entry.message) for entry in store.session(id).history()]


def sent(model):
    return "\n".join(text_of(message) for message in model.requests[-1]["messages"])


def test_a_real_pipe_carries_only_the_replies(url, model, monkeypatch, sync_store):
    for name, value in (model.env | {"MEMSTORE_REDIS_URL": url}).items():
        monkeypatch.setenv(name, value)
    model.script("Привет.", "Second.")
    command = [sys.executable, "-m", "memstore", "chat", "--session", "s"]
    ran = subprocess.run(command, input="\ufeffпривет\r\n\r\nlast".encode(), capture_output=True)
    assert (ran.returncode, ran.stdout.decode()) == (0, "Привет.\nSecond.\n"), ran.stderr
    assert said(sync_store) == ["привет", "Привет.", "last", "Second."]


def test_the_request_follows_the_options(chat, model):
    ran = chat("--model m --system Terse. --max-tokens 77 --context-tokens 4000", "hi")
    (request,) = model.requests
    assert (request["model"], request["max_tokens"]) == ("m", 77)
    assert request["system"] == [{"type": "text", "text": "Terse.", "cache_control": {"type": "ephemeral"}}]
    assert [tool["name"] for tool in request["tools"]] == ["recall"]
    tokens, percent = map(int, re.search(r"\[tokens: (\d+)/4000 = (\d+)%\]", ran.err).groups())
    assert abs(percent - tokens / 40) <= 0.5 and "warning" not in ran.err
    chat("--no-recall", "hi")
    assert "tools" not in model.requests[-1]


def test_a_full_context_is_warned_of(chat, sync_store):
    session = sync_store.session("s", policy=Policy(enabled=False))
    session.pin("big", "word " * 1800)
    size = session.context().tokens
    ran = chat(f"--session s --no-recall --context-tokens {size + 60}", "hi")
    assert "over 90% full" in ran.err and ran.code == 0
    assert (session.status().policy.context_tokens, session.status().policy.enabled) == (size + 60, False)


@pytest.mark.parametrize("word", ["exit", "QUIT", " Выход ", "/exit"])
def test_leaving_and_looking_store_nothing(chat, model, db, word):
    looks = ["/context", "/sessions", "/auto-compact", "/search x", "/pin", "/remind", "/remind off"]
    ran = chat("--session s", "", "  ", *looks, "/undo", "/save", "/compact", word, "not sent")
    assert (ran.code, model.requests, db.keys()) == (0, [], ["memstore:{s}:watched"])
    assert db.ttl("memstore:{s}:watched") > 0


def test_search_says_which_hits_are_only_neighbours(chat, sync_store):
    sync_store.session("s").append("Which island?", {"role": "assistant", "content": "Zanzibar."})
    assert (
        chat("--session s", "/search island").out == "#0    Which island?\n#1    [near a match] Zanzibar.\n"
    )


def test_the_model_can_recall(chat, model):
    model.script("Noted.", RECALL, "It was 4417.")
    ran = chat("", "my order is 4417", "which one?")
    assert "my order is 4417" in text_of(model.requests[-1]["messages"][-1])
    assert ran.err.count("[tokens: ") == 3 and "[call recall]" in ran.err


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([Reply(status=401)], "check ANTHROPIC_API_KEY"),
        ([RECALL, Reply(status=400, error="no \x1b[2Jgood")], "answered 400 (no \\x1b[2Jgood)"),
        ([Reply("half of it " * 20, disconnect=True)], "error: the "),
        ([Reply("I", stop_reason="refusal")], "refused to answer"),
    ],
)
def test_a_model_error_rolls_the_whole_turn_back(chat, model, sync_store, replies, words):
    model.script(*replies)
    ran = chat("--session s", "doomed", "next")
    assert ran.code == 1 and words in ran.err and "[the turn was rolled back]" in ran.err
    assert said(sync_store) == ["next", "Understood."] and sent(model) == "next"


def test_a_cut_off_reply_is_kept_and_marked(chat, model, sync_store):
    model.script(Reply("It was a dark", stop_reason="max_tokens"))
    assert "--max-tokens" in chat("--session s", "a story").err
    assert said(sync_store) == ["a story", "It was a dark"]


def test_an_interrupt_from_elsewhere_stops_the_reply_and_keeps_it(chat, model, sync_store, monkeypatch):
    model.script(Reply("and on it goes. " * 2000, chunk_delay=0.05))
    monkeypatch.setattr(Screen, "stream", lambda screen, text: sync_store.session("s").interrupt())
    ran = chat("--session s", "a story")
    prompt, reply = said(sync_store)
    assert (ran.code, prompt) == (0, "a story") and "interrupted from elsewhere" in ran.err
    assert reply.startswith("and") and len(reply) < 30_000


def test_a_held_call_is_told_of_and_does_not_stop_the_chat(chat, model, sync_store):
    session = sync_store.session("s")
    model.script(RECALL)
    options = {"tools": [session.recall_tool()], "needs_approval": ["recall"], "model": "m", "max_tokens": 99}
    session.run(client_for(session, model), "Look it up.", **options)
    (held,) = session.pending_calls()
    changes = [lambda: session.approve(held["id"]), lambda: session.redact(0)]
    ran = chat("--session s --no-recall", *changes, "hi")
    assert "[1 call waiting for approval; see `memstore pending s`]" in ran.err
    assert "[#0 was redacted]" in ran.err and (ran.code, ran.out) == (0, "Understood.\n")


def test_a_mistake_gets_one_line_and_the_chat_goes_on(chat, sync_store):
    mistakes = ["/serch x", "/search", "/send bob", "/send * hi", "/pin name", "/unpin x", "/new x", b"\xff"]
    ran = chat("--session s", *mistakes, "/etc/hosts is empty", " /tmp is full")
    assert ran.code == 2 and ran.err.count("error: ") == len(mistakes) and "mean /search?" in ran.err
    assert said(sync_store)[::2] == ["/etc/hosts is empty", " /tmp is full"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--resume", 3, "no session or snapshot to resume"),
        ("--resume --session s", 2, "not both"),
        ("--summarizer nope", 2, "no summariser named"),
    ],
)
def test_a_bad_start(chat, arguments, code, words):
    ran = chat(arguments, "hi")
    assert ran.code == code and words in ran.err


def test_no_credentials_is_one_line_and_starts_no_server(chat, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("MEMSTORE_REDIS_URL")
    ran = chat("", "hi")
    assert ran.code == 2 and "set ANTHROPIC_API_KEY" in ran.err and ran.err.count("\n") == 1
    assert not (tmp_path / "data").exists()


def test_pins_and_the_reminder_reach_the_model(chat, model):
    ran = chat("--session s", "/pin tone Be  formal", "/remind Sign off", "/pin", "/remind", "hi")
    assert "Be  formal" in sent(model) and "Sign off" in sent(model)
    assert "tone: Be  formal\nSign off\n" in ran.out
    chat("--session s", "/unpin tone", "/remind off", "again")
    assert sent(model) == "hi\nUnderstood.\nagain"


def test_undo_takes_whole_turns_and_leaves_what_others_wrote(chat, model, sync_store):
    bob = sync_store.session("s", agent="bob")
    model.script("One.", RECALL, "Two.")
    others = [lambda: bob.mailbox.send("chat", "mail"), lambda: bob.append("bob's own prompt")]
    ran = chat("--session s", "first", "second", *others, "/undo")
    assert 'Undid 4 messages, from "second"' in ran.out
    assert sorted(said(sync_store)) == ["One.", "bob's own prompt", "first", "mail"]
    assert "nothing to undo" in chat("--session s", "/undo", "/undo").out
    assert sorted(said(sync_store)) == ["bob's own prompt", "mail"]


def test_send_reaches_one_agent_or_all(chat, sync_store):
    ann, bob = (sync_store.session("s", agent=name).mailbox for name in ("ann", "bob"))
    assert ann.receive() == bob.receive() == []
    chat("--session s --agent lead", "/send bob for  you", "/send * for all")
    assert [(mail.sender, mail.body) for mail in bob.receive()] == [("lead", "for  you"), ("lead", "for all")]
    assert [mail.body for mail in ann.receive()] == ["for all"]


def test_joining_brings_the_waiting_mail(chat, model, sync_store):
    sync_store.session("s", agent="bob").mailbox.send("chat", "while you were out")
    assert "[mail from bob to chat] while you were out" in chat("--session s", "hi").err
    assert sent(model).index("while you were out") < sent(model).index("\nhi")


def test_resume_switches_history_and_mailbox_after_a_shutdown(chat, model, sync_store):
    old, new = (sync_store.session(id, agent="bob") for id in ("old", "new"))
    sync_store.session("older").append("long ago")
    new.append("the new history")
    new.mailbox.send("chat", "stale mail")
    new.mailbox.broadcast("stale shutdown", kind="shutdown")
    mail = [lambda: new.mailbox.send("chat", "fresh mail"), lambda: old.mailbox.send("chat", "wrong mail")]
    ran = chat("--session old", "the old history", "/resume", *mail, "hi", "/send bob moved")

    assert "the new history" in sent(model) and "fresh mail" in sent(model) and "fresh mail" in ran.err
    assert not re.search("old history|stale|wrong", sent(model) + ran.err)
    assert [(mail.sender, mail.kind) for mail in old.mailbox.receive()] == [("chat", "shutdown")]
    assert [mail.body for mail in new.mailbox.receive()] == ["moved"]


def test_resume_switches_compaction_and_its_log(chat, sync_store, monkeypatch):
    monkeypatch.setenv("MEMSTORE_LOG_FILE", "chat.log")
    old, new = (sync_store.session(id, policy=Policy(context_tokens=3000)) for id in ("old", "new"))
    new.append(*LONG_TALK)
    ran = chat(
        "--session old --summarizer extractive",
        "/resume new",
        lambda: wait_until(new.summaries, "the new session's summary"),
        lambda: old.append(*LONG_TALK),
        lambda: new.append(*LONG_TALK),
        lambda: wait_until(lambda: new.status().summarized > len(LONG_TALK), "its second summary"),
    )
    assert old.status().attempts == 0 and "INFO" not in ran.err
    assert set(re.findall(r'compacted session="(\w+)"', Path("chat.log").read_text())) == {"new"}


def test_an_unknown_id_or_the_same_one_changes_nothing(chat, model, sync_store):
    bob = sync_store.session("s", agent="bob").mailbox
    ran = chat("--session s", "first", "/resume typo", "/resume", "/resume s", "second")
    assert ran.code == 3 and "'typo'" in ran.err and "no other session" in ran.err
    assert sent(model) == "first\nUnderstood.\nsecond"
    assert [session.id for session in sync_store.sessions()] == ["s"] and bob.receive() == []


def test_new_starts_afresh(chat, model, sync_store):
    chat("--session s", "first", "/new", "second")
    assert sent(model) == "second" and said(sync_store) == ["first", "Understood."]


@pytest.mark.parametrize(
    ("arguments", "lines"), [("--resume", []), ("", ["/resume"]), ("--session a_b", ["/resume a_b"])]
)
def test_resume_falls_back_to_a_whole_snapshot(chat, model, sync_store, db, arguments, lines):
    sync_store.session("a_b", agent="bob").mailbox.send("chat", "a report")
    chat("--session a_b --snapshot", "/pin tone Be formal", "first", "second", "third", "/undo")
    assert len(list(Path(".transcripts").iterdir())) == 1
    db.flushall()
    assert "restored it from" in chat(arguments, *lines, "next").err
    assert "Be formal" in sent(model) and 'from="bob"' in sent(model)
    assert said(sync_store, "a_b")[1::2] == ["first", "second", "next"]


def test_snapshots_and_the_transcript_manager_read_each_other(chat, model):
    manager = TranscriptManager("kept")
    manager.save(["from a program"], "s")
    ran = chat("--transcripts kept", "/sessions", "/resume s", "hi", "/save")
    assert "s  (snapshot only)" in ran.out
    assert [text_of(message) for message in manager.resume("s")] == ["from a program", "hi", "Understood."]


def test_a_broken_snapshot_changes_nothing(chat, sync_store):
    TranscriptManager().save([], "gone").write_text("not JSON\n{}\n")
    ran = chat("--session s", "/resume gone", "hi")
    assert "cannot be restored" in ran.err
    assert [session.id for session in sync_store.sessions()] == ["s"]


def test_a_snapshot_that_cannot_be_written_costs_no_turn(chat, sync_store):
    Path("file").touch()
    assert "no snapshot can be written" in chat("--session s --snapshot --transcripts file", "hi").err
    assert said(sync_store) == ["hi", "Understood."]


def test_a_failed_compaction_is_told_and_counted(chat, model, sync_store):
    session = sync_store.session("s", policy=Policy(context_tokens=3000))
    session.append(*LONG_TALK)
    model.script(Reply(status=403))
    failed = [lambda: wait_until(lambda: session.status().failures, "the failure"), "/auto-compact"]
    ran = chat("--session s", *failed)
    assert "failures 1" in ran.out and "error     summary: the model's API answered 403" in ran.out
    assert int(re.search(r"cooldown  (\d+) s left", ran.out)[1]) > 0


def test_a_deleted_session_is_noticed_and_not_brought_back(chat, sync_store):
    ran = chat("--session s", "hi", sync_store.session("s").delete, "")
    assert "deleted or has expired" in ran.err and not sync_store.session("s").status().exists
