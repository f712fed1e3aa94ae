"""Each quick way gives what the general way gives."""

import json
import random
import re

import pytest
from anthropic.types import Message

from benchmarks.suite.wire import calls_of
from memstore import MemStore, MemStoreError, Policy
from memstore._context import render, seen
from memstore._context.repair.message import Cleaner
from memstore._context.repair.tool_calls import CallIds
from memstore._messages.plain import seal_of
from memstore._messages.validate import prepare
from memstore._redis import loader
from memstore._sessions import append
from support.histories import Histories
from support.messages import FILLER, assistant, call, chat, dump, result, text, thinking, user

_WITHOUT = {
    "include/quick.lua": "local function quiet_state() end\n",
    "include/rows.lua": ("if not S.mail_run then", "if true then"),
    "log/read_changes.lua": ("if usual ~= nil and", "if false and"),
}


@pytest.fixture
def take_the_general_ways(monkeypatch):
    def read(path, read_file=loader.read_file):
        text, change = read_file(path), _WITHOUT.get(path, ("", ""))
        assert isinstance(change, str) or change[0] in text
        return change if isinstance(change, str) else text.replace(*change)

    def switch():
        monkeypatch.setattr(loader, "read_file", read)
        monkeypatch.setattr(seen, "seal_of", lambda *_: None)
        monkeypatch.setattr(append, "seal_to_store", lambda *_: None)
        monkeypatch.setattr(render.Draft, "settled", render.Draft._repaired)
        monkeypatch.setattr(CallIds, "take_regular", None)
        monkeypatch.setattr("memstore._turns.turn.read_ahead", lambda handle: None)
        loader.load_script.cache_clear()

    yield switch
    loader.load_script.cache_clear()


_VARYING = (
    r"version|appended|updated|created|epoch|revision|undo|terms|turn_at|\w+_id|large\w+|\w+_ms|\w+_until"
)


def stored_form(db, prefix):
    """All that is stored, but for times, random ids, and the hashes of requests that hold a mail's id."""
    state = db.hgetall(prefix + ":{s}:state")
    rows = [
        json.loads(re.sub(r'"[0-9a-f]{12,24}"', '"hash"', row))
        for row in db.lrange(prefix + ":{s}:messages", 0, -1)
    ]
    return (
        {name: "set" if re.fullmatch(_VARYING, name) else value for name, value in state.items()},
        [
            {k: bool(v) if k in ("at", "id", "turn", "mail") else v for k, v in row.items() if k != "plain"}
            for row in rows
        ],
        db.hgetall(prefix + ":owner:{ada}:usage"),
        db.zscore(prefix + ":owner:{ada}:sessions", "s") == db.zscore(prefix + ":sessions", "s"),
        sorted((key.removeprefix(prefix), db.ttl(key) > 0) for key in db.scan_iter(prefix + ":*")),
    )


def play(url, db, prefix, seed):
    """Random calls through new and old handles, warm and cold. Gives all that each step shows."""
    rng, shown = random.Random(seed), []
    histories, budget = Histories(rng), rng.choice([2500, 12_000, 50_000])
    histories.mess = rng.choice([0, 0.02, 0.2])
    terms = [{"context_tokens": budget}, {"policy": Policy(context_tokens=budget)}, {}]
    with MemStore(url, prefix=prefix) as warm, MemStore(url, prefix=prefix, cache_bytes=0) as cold:
        first = warm.owner("ada") if seed % 3 == 2 else warm
        session = first.session("s", agent="me", context_tokens=budget)
        session.append("Hello.")

        def look(source):
            context = source.context(system="Rules.", cache=True)
            said = re.sub(r"\d{13}-\d+", "id", dump(context))
            shown.append((said, context.tokens, context.omitted, context.repairs, context.seqs))
            return context

        def exchange(writer):
            usage = {
                "input_tokens": int(look(writer).receipt["estimate"] * 0.7),
                "cache_read_input_tokens": rng.randrange(2),
            }
            writer.append(
                assistant(*[thinking()] * rng.randrange(2), FILLER * 4) | rng.choice([{}, {"usage": usage}])
            )

        def take_a_turn():
            with session.turn(
                histories.words() + "?", key=rng.choice([None, None, f"k{len(shown)}"])
            ) as turn:
                exchange(turn)

        def mail():
            for _ in range(rng.randrange(1, 6)):
                to = rng.choice(["me", "ann", "ann", "bob", "bob"])
                warm.session("s", agent="lead").mailbox.send(to, "News.")
                warm.session("s", agent=to).mailbox.deliver()

        for _ in range(3):  # While the session is small, whatever follows.
            with session.turn("Go.") as turn:
                exchange(turn)
        actions = [take_a_turn, lambda: exchange(session)] * 3
        actions += [lambda: [session.append(message) for message in histories.messages()]] * 6
        actions += [
            lambda: session.configure(ttl=rng.choice([None, None, 600])),
            lambda: session.remind(rng.choice([None, "Go on."])),
        ]
        actions += [
            lambda: session.rewind(max(1, session.status().messages - rng.randrange(9))),
            lambda: session.append(*chat(30)),
        ]
        actions += [lambda: session.compact(lambda request: "Short."), *[mail] * (seed % 2) * 4]
        for _ in range(40):
            if rng.random() < 0.5:
                session = rng.choice([first, cold]).session("s", agent="me", **rng.choice(terms))
            try:
                rng.choice(actions)()
                look(session)
            except MemStoreError as error:
                shown.append(type(error))
            shown.append(stored_form(db, prefix))
    return shown


@pytest.mark.standalone("it reads every key")
@pytest.mark.parametrize("seed", range(6))
def test_the_same_calls_store_and_show_the_same_either_way(url, db, seed, take_the_general_ways):
    db.config_resetstat()
    quickly = play(url, db, "quick", seed)
    checks = calls_of(db, "type")  # Only the general ways check the keys' types.
    take_the_general_ways()
    for step, (first, second) in enumerate(zip(quickly, play(url, db, "general", seed), strict=True)):
        assert first == second, step
    assert checks < calls_of(db, "type") - checks, "no quick way was taken"


@pytest.mark.parametrize("seed", range(6))
def test_a_first_read_gives_what_later_ones_do(url, monkeypatch, seed):
    rng, runs, add_run = random.Random(seed), [], render.Draft._add_run
    monkeypatch.setattr(render.Draft, "_add_run", lambda draft, run: runs.append(run) or add_run(draft, run))
    histories = Histories(rng)
    histories.mess = rng.choice([0, 0.02, 0.1])
    agent, arguments = (
        rng.choice([None, "me"]),
        {"cache": rng.random() < 0.7, "model": rng.choice([None, "a"])},
    )

    def shown(context):
        return dict(context), context.tokens, context.repairs, context.seqs, context.receipt

    with MemStore(url, context_tokens=200_000) as warm, MemStore(url, cache_bytes=0) as cold:
        session = warm.session("s", agent=agent)
        session.append("Hello.")
        session.context()
        for step in range(70):
            kind = rng.random()
            if kind < 0.1:
                session.append(*histories.messages())
            elif kind < 0.13:
                session.remind(rng.choice([None, "Go on."]))
            elif kind < 0.15:
                session.compact(lambda request: "Short.")
            elif kind < 0.4:
                session.append(f"Prompt {step}. " + FILLER * rng.choice([0, 5]))
            context = session.context(**arguments)
            assert shown(cold.session("s", agent=agent).context(**arguments)) == shown(context), step
            ids = [
                f"c{step}_{n}" if rng.random() < 0.97 else "again" for n in range(rng.choice([0, 1, 1, 2]))
            ]
            response = Message.model_construct(
                role="assistant",
                content=[*[thinking()] * rng.randrange(2), text(FILLER * 4), *map(call, ids)],
                model=rng.choice("aaaaaaab"),
                usage={"input_tokens": int(context.receipt["estimate"] * 0.8) if rng.random() < 0.95 else 0},
            )
            session.append(response, *[user(*map(result, ids))] * bool(ids), context=context)
    assert len(runs) > 10


def others_gave_the_last_replies(store):
    store.session("s", agent="ann").append(*chat(12))
    store.session("s", agent="bob").append(*chat(3), "Ann, your view?")


def two_prompts_follow_a_tool_loop(store):
    session = store.session("s", agent="ann")
    session.remind("Be brief.")
    rounds = [message for n in range(10) for message in (assistant(call(f"c{n}")), user(result(f"c{n}")))]
    session.append("Go.", *rounds, assistant("Done."), "Thanks.", "One more thing.")


def another_s_usage_follows_a_cut(store):
    def answer(session):
        context = session.context()
        usage = {"input_tokens": context.receipt["estimate"]}
        reply = Message.model_construct(role="assistant", model="m", content=[text("Fine.")], usage=usage)
        session.append(reply, "Go on.", context=context)

    ann = store.session("s", agent="ann", context_tokens=6000)
    ann.append(*chat(20, filler=3), "Go.")
    ann.pin("doc", FILLER * 130)
    answer(ann)
    ann.unpin("doc")
    ann.append(assistant("A reply with no usage."), "Bob?")
    for _ in range(3):
        answer(store.session("s", agent="bob"))
    assert ann.context().omitted


@pytest.mark.parametrize(
    "history", [others_gave_the_last_replies, two_prompts_follow_a_tool_loop, another_s_usage_follows_a_cut]
)
def test_a_first_read_looks_as_far_back_as_it_must(sync_store, history):
    history(sync_store)
    session = sync_store.session("s", agent="ann")
    first, second = (session.context(cache=True) for _ in range(2))
    assert (dict(first), first.omitted) == (dict(second), second.omitted)


def test_the_messages_of_a_first_read_are_the_caller_s_to_change(sync_store):
    session = sync_store.session("s")
    session.append(*chat(30), "Go.")
    for _ in range(3):
        context = session.context()
        assert context.messages == [*chat(30), user("Go.")]
        for message in context.messages:
            message["content"] = "Changed."


def test_a_plain_message_is_one_that_no_repair_would_change():
    plain = 0
    for seed in range(300):
        histories = Histories(random.Random(seed))
        for message in (prepare(m, None, "it").message for _ in range(10) for m in histories.messages()):
            if seal_of(message, None):
                cleaner, plain = Cleaner(0), plain + 1
                assert (cleaner.message(message), cleaner.repairs) == (message, [])
    assert plain > 2000


def test_a_redaction_takes_the_message_s_hash_with_it(sync_store, db):
    session = sync_store.session("s")
    session.append("Go.", assistant(call("a")), user(result("a", FILLER * 9)))
    assert '"plain"' in db.lindex("memstore:{s}:messages", 2)
    session.redact(2)
    assert '"plain"' not in db.lindex("memstore:{s}:messages", 2) and FILLER not in dump(session.context())


CHANGES = {
    "an append": lambda session: session.append("Meanwhile."),
    "a pin": lambda session: session.pin("note", "Meanwhile."),
    "a reminder": lambda session: session.remind("Meanwhile."),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_turn_s_first_context_has_what_this_process_wrote_since_it_began(make_store, monkeypatch, change):
    monkeypatch.setattr("memstore._turns.turn._AT_ONCE", 60)
    monkeypatch.setattr("memstore._turns.turn._SINCE_SENT", 60)
    session, other = make_store().session("s"), make_store().session("s")
    session.append(*chat(1))
    session.context()
    for writer in (session, other):
        with session.turn("Go.") as turn:
            CHANGES[change](writer)
            assert "Meanwhile." in dump(turn.context())
            turn.rollback()
        session.rewind(2), session.unpin("note"), session.remind(None)


def test_and_a_moment_later_what_another_process_wrote(store, processes):
    session = store.session("s")
    session.context()
    with session.turn("Go.") as turn:
        processes.agent("MemStore().session('s').append('Meanwhile.')").finish()
        assert "Meanwhile." in dump(turn.context())


def test_a_turn_whose_answer_lay_waiting_reads_again(sync_store, processes):
    """As when another task holds up the event loop."""
    session, send = sync_store.session("s"), sync_store._driver.send
    session.append("The secret.", assistant("Noted."))
    session.context()

    def held_up(commands):
        del sync_store._driver.send
        replies = send(commands)
        other.finish()
        return replies

    with session.turn("Warm up."):
        pass
    other = processes.agent("""
        session = store.session("s")
        while session.status().messages < 4:
            time.sleep(0.01)
        time.sleep(0.1)
        session.redact(0)
    """)
    sync_store._driver.send = held_up
    with session.turn("Go.") as turn:
        assert "secret" not in dump(turn.context())
