"""The chat as a person meets it: real processes in pseudo-terminals."""

import contextlib
import stat
import threading

import pytest
from prompt_toolkit.history import FileHistory

from memstore._messages.text import text_of
from memstore.testing import Reply, StandIn
from support.terminal import ALT_ENTER, CTRL_C, CTRL_D, CTRL_U, UP, Terminal, pasted
from support.waiting import wait_until

ENDLESS = Reply("and on it goes. " * 2000, chunk_delay=0.2)
RECALL = [{"type": "tool_use", "name": "recall", "input": {"query": "order"}}]


@pytest.fixture
def chat(url, model):
    with contextlib.ExitStack() as opened:

        def start(*arguments, **env):
            env = model.env | {"MEMSTORE_REDIS_URL": url} | env
            return opened.enter_context(Terminal("chat", *arguments, **env))

        yield start
    assert model.refusals == []


def said(session):
    return [text_of(entry.message) for entry in session.history()]


def test_a_new_user_goes_through_every_command(model, tmp_path, processes):
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in model.env.items()))
    try:
        with Terminal("chat", "--session", "first", "--summarizer", "extractive") as terminal:
            terminal.wait_for("[session first: new]")
            assert "/auto-compact" in terminal.enter("/help")
            assert terminal.enter("") == "you>"
            model.script("It ships on Monday.", *["Many things were said about it. " * 30] * 5)
            typed, meter, reply = terminal.enter("Where is order 4417?").split("\n")
            assert (typed, reply) == ("you> Where is order 4417?", "It ships on Monday.")
            assert meter.startswith("[tokens: ") and "/50000 = " in meter
            for number in range(5):
                terminal.enter(f"Tell me more, part {number}")

            for line, expected in [
                ("/search monday", "#1    It ships on Monday."),
                ("/pin tone Be formal", "Pinned as tone"),
                ("/remind Sign off", "The reminder is set"),
                ("/context", '<pinned name="tone">Be formal'),
                ("/unpin tone", "Unpinned tone"),
                ("/compact", "compacted: "),
                ("/auto-c\t", "attempts 1, compacted 1"),
                ("/undo", 'Undid 2 messages, from "Tell me more, part 4"'),
                ("/send bob hello", "Sent to bob"),
                ("/save", "Saved .transcripts/first_"),
                ("/new", ": new]"),
                ("/sessions", "  first  "),
                ("/resume nope", "there is no session or snapshot 'nope'"),
                ("/resume", "user> Tell me more, part 3"),
            ]:
                assert expected in terminal.enter(line), line
            assert terminal.press("выход\r").exit_code() == 0
        assert len(model.requests) == 6
    finally:
        processes.command("down").finish()


def test_editing_pasting_and_history(chat, model, sync_store, tmp_path):
    history = tmp_path / "data" / "chat_history"
    history.parent.mkdir()
    FileHistory(history).store_string("typed yesterday")
    terminal = chat("--session", "s")
    terminal.ready().press(UP).wait_for("you> typed yesterday").press(CTRL_U)
    terminal.enter(pasted("def f():\n\treturn 1\n\nexit"))
    terminal.enter(f"one{ALT_ENTER}two")
    terminal.enter("wrld\x1b[D\x1b[D\x1b[Do\x01hello ")  # Left three times, then Ctrl-A.
    terminal.press("never sent").wait_for("you> never sent").press(CTRL_C).wait_for("[Ctrl-D leaves]")
    assert terminal.ready().press(CTRL_D).exit_code() == 0
    assert said(sync_store.session("s"))[::2] == ["def f():\n\treturn 1\n\nexit", "one\ntwo", "hello world"]
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert list(FileHistory(history).load_history_strings())[:2] == ["hello world", "one\ntwo"]


def test_ctrl_c_rolls_back_in_mid_stream_and_in_mid_loop(chat, model, sync_store):
    terminal, session = chat("--session", "s"), sync_store.session("s")
    terminal.enter("kept")
    for number, (replies, stored) in enumerate([([ENDLESS], 3), ([RECALL, ENDLESS], 5)], 1):
        model.script(*replies)
        row = len(terminal.ready().lines)
        terminal.press("a doomed order\r")
        terminal.until(lambda lines, row=row: "on it goes" in "".join(lines[row:]), "the reply to start")
        assert len(said(session)) == stored
        terminal.press(CTRL_C)
        terminal.until(lambda lines, n=number: lines.count("[the turn was rolled back]") == n, "the rollback")
        assert said(session) == ["kept", "Understood."]
        assert session.status().turn_holder is None
    assert "Understood." in terminal.enter("next")
    assert [text_of(m) for m in model.requests[-1]["messages"]] == ["kept", "Understood.", "next"]


def test_two_terminals_share_turns_and_mail(chat, model, sync_store, tmp_path):
    left, right = chat("--session", "s"), chat("--session", "s", "--no-input-history")
    right.ready().press("half typed").wait_for("you> half typed")
    model.script("Hello, \x1b]0;forged\x07left.")
    left.enter("from the left")
    right.until(lambda lines: len(lines) > 4 and lines[-1] == "you> half typed", "the line to be redrawn")
    assert right.lines[-3:-1] == ["user> from the left", "chat> Hello, \\x1b]0;forged\\x07left."]
    assert left.screen.title == right.screen.title == ""

    model.script(ENDLESS, "Hello, right.")
    left.press("a long story\r").wait_for("on it goes")
    right.wait_for("user> a long story").press("\r").wait_for("[waiting for the turn of chat@")
    assert len(model.requests) == 2
    left.press(CTRL_C).wait_for("user> half typed\nchat> Hello, right.")
    right.wait_for('[undone elsewhere: 1 message, from "a long story"]')

    bob = sync_store.session("s", agent="bob").mailbox
    bob.send("chat", "the tests pass")
    bob.broadcast("all done", kind="shutdown")
    for terminal in (left, right):
        terminal.wait_for("[bob asks for a shutdown; the chat stays open] all done")
        assert "Understood." in terminal.enter("still here?")
        assert terminal.lines.count("[mail from bob to chat] the tests pass") == 1
    assert str(model.requests[-1]["messages"]).count("the tests pass") == 1
    history = (tmp_path / "data" / "chat_history").read_text()
    assert "from the left" in history and "half typed" not in history


def test_compaction_keeps_off_the_prompt_and_does_not_hold_up_leaving(chat, sync_store):
    answering, asked = threading.Semaphore(0), []

    def summarise(request):
        asked.append(request)
        answering.acquire()
        return "They talked."

    def fill():
        session.append(*["a question " * 40, {"role": "assistant", "content": "an answer " * 40}] * 8)

    session = sync_store.session("s")
    with StandIn(summarise) as summariser:
        try:
            settings = {"MEMSTORE_LOG_LEVEL": "info", "MEMSTORE_COOLDOWN": "0", **summariser.env}
            terminal = chat("--session", "s", "--context-tokens", "3000", **settings)
            terminal.enter("/pin topic Questions")  # The first write stores the chat's policy.
            terminal.press("half typed").wait_for("you> half typed")
            fill()
            wait_until(lambda: asked, "the summary to be asked for")
            assert session.compact("extractive").outcome == "busy"
            answering.release()
            terminal.wait_for("[compacted: ").until(
                lambda lines: lines[-1] == "you> half typed", "the prompt"
            )
            assert terminal.text.count("half typed") == 1
            assert 'INFO compacted session="s"' in terminal.text

            fill()
            wait_until(lambda: len(asked) == 2, "a second summary to be asked for")
            assert terminal.press(f"{CTRL_U}quit\r").exit_code() == 0
            status = session.status()
            assert (status.lock_holder, status.failures, status.summaries) == (None, 0, 1)
        finally:
            answering.release(10)
