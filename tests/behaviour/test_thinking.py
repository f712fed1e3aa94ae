"""Thinking is sent only after the very request that it answered, and contexts grow at the end."""

import random
import threading

import pytest

from memstore import InvalidArgument, Policy
from memstore.testing import StandIn
from support.messages import FILLER, assistant, call, chat, dump, result, text, thinking, user

TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]


@pytest.fixture
def thinker():
    with StandIn(lambda request: [thinking(), text("So.")]) as model:
        client = model.client()
        model.ask = lambda context: client.messages.create(model="m", max_tokens=99, **context)
        yield model


def thoughts(context):
    return dump(context).count('"signature"')


@pytest.fixture
def session(sync_store, thinker):
    """Three turns, each answered with thinking."""
    session = sync_store.session("s", policy=Policy(context_tokens=4000, keep_recent=2))
    for number in range(3):
        session.append(f"Question {number} {FILLER * 4}")
        session.append(thinker.ask(session.context(system="Rules")))
    session.append("Next")
    return session


def test_thinking_is_kept_while_nothing_before_it_changes(session, sync_store, thinker):
    marked = [text("Rules", cache_control={"type": "ephemeral"})]
    for system in ("Rules", marked):
        context = sync_store.session("s").context(system=system)
        assert thoughts(context) == 3
        thinker.ask(context)


CHANGES = {
    "system": lambda session: {"system": "Other rules"},
    "tools": lambda session: {"tools": TOOLS},
    "pin": lambda session: session.pin("p", "Pinned"),
    "summary": lambda session: session.compact(lambda request: "Short.") and None,
    "redaction": lambda session: session.redact(0),
    "cut": lambda session: session.append(*chat(40)[:-1]) and None,
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_before_it_leaves_it_out_and_new_thinking_holds(session, thinker, change):
    arguments = {"system": "Rules"} | (CHANGES[change](session) or {})
    context = session.context(**arguments)
    assert thoughts(context) == 0
    session.append(thinker.ask(context))
    context = session.context(**arguments)
    thinker.ask(context)
    assert thoughts(context) == 1


def test_a_reminder_holds_still_through_a_tool_loop_and_voids_only_its_turn(session, thinker):
    session.remind("Focus")
    thinker.script([thinking(), call("a")])
    session.append(thinker.ask(session.context(system="Rules")), user(result("a")))
    context = session.context(system="Rules")
    session.append(thinker.ask(context), "Another")
    later = session.context(system="Rules")
    thinker.ask(later)
    assert (thoughts(context), thoughts(later)) == (4, 3)


def test_a_prompt_from_another_process_during_the_call_voids_the_reply_s_thinking(
    session, sync_store, thinker
):
    reply = thinker.ask(session.context(system="Rules"))
    sync_store.session("s").append("Meanwhile")
    session.append(reply)
    context = session.context(system="Rules")
    thinker.ask(context)
    assert thoughts(context) == 3


def test_the_nudge_that_a_reply_answered_stays(session, thinker):
    for _ in range(3):
        context = session.context(system="Rules")
        session.append(thinker.ask(context))
    later = session.context(system="Rules")
    thinker.ask(later)
    assert (later.messages[: len(context.messages)], thoughts(later)) == (context.messages, 6)


@pytest.mark.parametrize(("named", "kept"), [(True, 1), (False, 0)])
def test_among_several_contexts_the_reply_must_name_its_own(session, thinker, named, kept):
    session.compact(lambda request: "Short.")
    asked = session.context(system="Rules")
    session.context(system="A look for debugging")
    session.append(thinker.ask(asked), context=asked if named else None)
    assert thoughts(session.context(system="Rules")) == kept
    assert thoughts(session.context(system="A look for debugging")) == 0


def test_threads_that_share_a_handle_do_not_mix_up_their_contexts(session, thinker):
    reply = thinker.ask(session.context(system="Rules"))
    other = threading.Thread(target=lambda: (session.append("Other"), session.context(system="Rules")))
    other.start()
    other.join()
    session.append(reply)
    thinker.ask(session.context(system="Rules"))
    assert thinker.refusals == []


def test_a_context_of_another_session_is_refused(session, sync_store):
    with pytest.raises(InvalidArgument, match="for this session"):
        session.append(assistant("Hi"), context=sync_store.session("other").context())


@pytest.mark.parametrize(
    ("before", "kept"), [([], 1), ([user("Hi") | {"id": 1}], 1), ([user(" ")], 0), ([user(result("x"))], 0)]
)
def test_thinking_with_no_hash_stays_while_all_before_it_is_sent_as_stored(sync_store, before, kept):
    session = sync_store.session("s")
    session.append(*before, "Go", assistant(thinking(), "So."), "Next")
    assert thoughts(session.context()) == kept


def test_a_turn_keeps_the_checkpoint_that_it_began_with_while_that_fits(sync_store, thinker):
    session = sync_store.session("s", policy=Policy(context_tokens=4000))
    session.append(*chat(15), "Go")
    thinker.script([thinking(), call("a")], [thinking(), call("b")])
    first = session.context()
    assert session.compact(lambda request: "Short.")
    session.append(thinker.ask(first), user(result("a")))
    second = sync_store.session("s").context()
    assert (second.messages[: len(first.messages)], thoughts(second)) == (first.messages, 1)

    session.append(thinker.ask(second), context=second)
    overflowing = session.fork()
    overflowing.append(user(result("b", FILLER * 40)), *[user(result("gone", FILLER * 40))] * 3)
    assert "Short." in dump(overflowing.context())
    session.append(user(result("b")), assistant("Done."), "A new turn")
    assert "Short." in dump(session.context())


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.long
def test_400_steps_send_no_stale_block_and_mostly_extend_the_last_context(sync_store, thinker, workers):
    rng, extended, sent, previous = random.Random(1), 0, 0, []
    session = sync_store.session("s", policy=Policy(context_tokens=12_000))
    session.append("Start")
    for step in range(400):
        context = session.context(system="Rules", tools=TOOLS)
        assert context.tokens <= 12_000
        extended += context.messages[: len(previous)] == previous
        previous, sent = context.messages, sent + thoughts(context)
        calls = [call(f"c{step}_{n}", n=n) for n in range(rng.choice([0, 0, 1, 1, 2]))]
        thinker.script([thinking(words=FILLER), text(f"Step {step}."), *calls])
        reply = thinker.ask(context)
        # Summaries land while the model is answering, and sometimes too late to prevent a cut.
        if workers and session.status().tokens >= (16_000 if 200 < step < 300 else 7200):
            session.compact("extractive")
        session.append(reply)
        for block in calls:
            session.append(user(result(block["id"], FILLER)))
        if not calls:
            session.append(f"Question {step}: {FILLER}")
    print(f"{extended / 4}% extended the last context")
    assert (thinker.refusals, sent > 4000, bool(session.summaries())) == ([], True, workers)
    assert 360 <= extended < 400
