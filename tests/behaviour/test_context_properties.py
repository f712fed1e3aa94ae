"""Whatever is done to a log, its context is accepted, in budget, and the same warm as cold."""

import os
import random

import pytest

from memstore import ContextTooLarge, MemStore, Policy
from memstore._messages.blocks import is_prompt
from memstore._messages.validate import encode
from memstore.policies import estimate_tokens
from memstore.testing import check_request
from support.chat_completions import check_chat
from support.histories import Histories
from support.messages import FILLER, assert_tiled, assistant, dump, thinking

SEEDS = range(int(os.environ.get("MEMSTORE_TEST_SEEDS", 30)))
TOOLS = [{"name": "look", "input_schema": {"type": "object"}, "cache_control": {"type": "ephemeral"}}]
TOOLS += [{"name": "later", "input_schema": {"type": "object"}, "defer_loading": True}]
ROOMY = {"context_tokens": 10**7}


def random_policy(rng):
    return Policy(
        context_tokens=rng.choice([1200, 2000, 2500, 4000, 12_000, 50_000]),
        keep_recent=rng.choice([0, 2, 6]),
        system_messages=rng.random() < 0.4,
        max_messages=rng.choice([None, None, None, 7, 30]),
        max_request_bytes=rng.choice([30_000_000, 30_000_000, 20_000]),
        max_tool_calls=rng.choice([None, None, None, 4]),
    )


def act(rng, histories, store, session):
    """Do one random thing to the session."""
    kind, count = rng.random(), session.status().messages
    if kind < 0.78 or not count:
        writer = store.session("s", agent=rng.choice([None, None, None, "me", "other"]))
        writer.append(*[m for _ in range(rng.choice([1, 1, 1, 1, 2, 25])) for m in histories.messages()])
    elif kind < 0.86:
        session.compact("extractive")
    elif kind < 0.89:
        session.rewind(max(0, count - rng.choice([1, 2, 5, 40])))
    elif kind < 0.91:
        session.redact(rng.randrange(count))
    elif kind < 0.94:
        session.remind(rng.choice([None, "Stay on the task."]))
    elif kind < 0.96:
        session.pin("rule", FILLER)
    else:
        recipient = rng.choice(["me", "other"])
        store.session("s", agent="lead").mailbox.send(recipient, histories.words())
        store.session("s", agent=recipient).mailbox.deliver()


def facts(context):
    return dict(context), context.tokens, context.omitted, context.repairs, context.last_seq


def built(session, arguments):
    """None if a document in the newest prompt has no room, which is the one reason to raise here."""
    try:
        return session.context(**arguments)
    except ContextTooLarge as error:
        assert "documents in the newest prompt" in str(error)
        prompts = [entry for entry in session.history() if is_prompt(entry.message) and not entry.mail]
        assert '"document"' in dump(prompts[-1].message)
        return None


def answer(rng, session, context):
    """A reply whose usage is somewhere about the estimate."""
    real = int(context.receipt["estimate"] * rng.choice([0.5, 0.7, 0.7, 0.9, 1.2]))
    session.append(assistant(thinking(), "So.") | {"usage": {"input_tokens": real}}, context=context)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_gives_an_accepted_context_in_budget(sync_store, url, seed):
    rng = random.Random(seed)
    histories, policy, agent = Histories(rng), random_policy(rng), rng.choice([None, "me"])
    session = sync_store.session("s", agent=agent, policy=policy)
    arguments = {"system": rng.choice([None, "Be brief."]), "tools": rng.choice([[], TOOLS])}
    arguments |= {"prefill": rng.random() < 0.2, "recall": rng.choice([None, None, "crates w123"])}
    arguments |= {"cache": rng.choice([False, True, "1h"])}
    options = {"prefill": arguments["prefill"], "system_messages": policy.system_messages}
    has_usage = rng.random() < 0.4

    with MemStore(url, cache_bytes=0) as uncached:
        for step in range(30):
            act(rng, histories, sync_store, session)
            context = built(session, arguments)
            cold = built(uncached.session("s", agent=agent, policy=policy), arguments)
            assert (context and facts(context)) == (cold and facts(cold)), step
            if context is None or context.last_seq < 0:
                continue
            assert check_request(context, **options) == [], step
            assert context.tokens <= policy.context_tokens
            assert len(encode(dict(context))) <= policy.max_request_bytes
            if not (has_usage or '"caller"' in dump(context) or '"compaction"' in dump(context)):
                estimate = estimate_tokens(context.messages, context.get("system"), context.get("tools"))
                assert estimate <= context.tokens + 220

            if step % 6 == 5:
                assert check_chat(context.to_openai()) == [], step
                again = uncached.session(policy=Policy(**ROOMY, system_messages=policy.system_messages))
                again.append(*context.messages)
                given = {"system": context.get("system"), "tools": context.get("tools", [])}
                twice = again.context(**given, prefill=options["prefill"])
                assert (dict(twice), twice.repairs) == (dict(context), []), step
            if has_usage and rng.random() < 0.5:
                answer(rng, session, context)
    assert_tiled(session.summaries())
