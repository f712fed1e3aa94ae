"""Both SDKs, the chat and a worker against a real model server. `docs/commands.md` starts one.

They test the wire, not the model: a tiny one writes nonsense, and seldom ends a summary.
"""

import os
from functools import partial

import pytest

from memstore import Policy
from memstore._messages.text import text_of
from support.messages import assistant, call
from support.terminal import CTRL_C, CTRL_D, Terminal

URL = os.environ.get("MEMSTORE_TEST_MODEL_URL")
MODEL = os.environ.get("MEMSTORE_TEST_MODEL", "local")
KEY = os.environ.get("MEMSTORE_TEST_MODEL_KEY", "unused")
ENV = {
    "ANTHROPIC_BASE_URL": URL,
    "ANTHROPIC_API_KEY": KEY,
    "OPENAI_BASE_URL": f"{URL}/v1",
    "OPENAI_API_KEY": KEY,
}

pytestmark = [
    pytest.mark.skipif(not URL, reason="MEMSTORE_TEST_MODEL_URL is not set"),
    pytest.mark.timeout(900),
]


@pytest.fixture
def client():
    import anthropic

    with anthropic.Anthropic(base_url=URL, api_key=KEY) as client:
        yield client


def prompt_tokens(usage):
    names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return sum(usage.get(name) or 0 for name in names)


def test_chat(url, sync_store):
    session = sync_store.session("s")
    options = ("--session", "s", "--model", MODEL, "--max-tokens", "60")
    with Terminal("chat", *options, MEMSTORE_REDIS_URL=url, **ENV) as terminal:
        for prompt in ("What is the capital of France?", "And of Italy?"):
            shown = terminal.enter(prompt)
            reply = list(session.history())[-1]
            assert reply.message["role"] == "assistant" and "[tokens: " in shown, shown
            assert text_of(reply.message).split()[0] in shown
            print(shown, reply.reply["usage"], sep="\n")
        first, *_, last = (entry.reply["usage"] for entry in session.history() if entry.reply)
        assert prompt_tokens(last) > prompt_tokens(first) > 0

        kept, row = list(session.history()), len(terminal.lines)
        terminal.press("Write a long story about a lighthouse.\r")
        terminal.until(lambda lines: any(lines[row + 1 :]), "the reply to start")
        terminal.press(CTRL_C).wait_for("[the turn was rolled back]")
        assert list(session.history()) == kept
        assert terminal.ready().press(CTRL_D).exit_code() == 0


def test_token_counting(client, sync_store):
    session = sync_store.session("s")
    with session.turn("Order 4417 left the depot in Lyon on Monday. When will it reach Turin?") as turn:
        context = turn.context(system="You answer questions about parcels.")
        counted = context.count_tokens(client, MODEL)
        reply = client.messages.create(model=MODEL, max_tokens=16, **context)
        turn.append(reply)
    print(f"estimated {context.tokens}, counted {counted}, used {reply.usage.to_dict()}")
    assert counted == prompt_tokens(reply.usage.to_dict())
    assert session.context(system="You answer questions about parcels.").count_tokens(client, MODEL) > counted


def test_a_tool_call_through_the_openai_sdk_and_then_the_other(client, sync_store):
    import openai

    city = {"type": "object", "properties": {"city": {"enum": ["Lyon", "Turin"]}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": city}}]
    session = sync_store.session("s")
    with openai.OpenAI(base_url=ENV["OPENAI_BASE_URL"], api_key=KEY) as other:
        ask = partial(other.chat.completions.create, model=MODEL, temperature=0)
        for number, name in enumerate(["Turin", "Lyon", "Turin"]):  # A tiny model calls only by example.
            session.append(
                f"What is the weather in {name}?", assistant(call(f"c{number}", "weather", city=name))
            )
            session.append(
                {"role": "tool", "tool_call_id": f"c{number}", "content": "Sun."}, assistant("Sun.")
            )
        with session.turn(
            {"role": "user", "name": "Ines", "content": "What is the weather in Lyon?"}
        ) as turn:
            turn.append(ask(max_tokens=200, tool_choice="required", **turn.context(tools=tools).to_openai()))
            made = turn.open_calls
            assert made and {each["name"] for each in made} == {"weather"}, turn.reply
            for each in made:
                turn.add_result(each["id"], "Rain, 11 degrees.")
            reply = ask(max_tokens=16, tool_choice="none", **turn.context(tools=tools).to_openai())
            turn.append(reply)
    first, second = (entry.reply["usage"] for entry in session.history() if entry.reply)
    print(made, first, second, sep="\n")
    assert prompt_tokens(second) == reply.usage.prompt_tokens > prompt_tokens(first) > 0
    assert session.status().usage[reply.model].requests == 2
    assert client.messages.create(model=MODEL, max_tokens=4, **session.context(tools=tools)).content


@pytest.mark.parametrize("summarizer", ["anthropic", "openai"])
def test_a_worker_commits_a_whole_summary_or_none(client, sync_store, processes, summarizer):
    policy = Policy(context_tokens=2000, compact_at_tokens=300, keep_recent=2, max_retries=0)
    session = sync_store.session("s", policy=policy)
    for number in range(8):
        answer = f"Parcel {4400 + number} left the depot in Lyon on Monday, and should be in Turin by Friday."
        session.append(f"Where is parcel {4400 + number}?", {"role": "assistant", "content": answer})
    before = list(session.history())

    env = ENV | {"MEMSTORE_SUMMARY_MODEL": MODEL, "MEMSTORE_SUMMARY_TIMEOUT": 800}
    worker = processes.worker("--burst", MEMSTORE_SUMMARIZER=summarizer, **env)
    assert worker.wait(850) == 0, worker.output
    status, summaries = session.status(), session.summaries()
    print(worker.output, status, summaries, sep="\n")
    assert status.attempts == 1 and status.lock_holder is None
    assert status.summary_input_tokens > 0 and status.summary_output_tokens > 0
    if summaries:
        assert status.last_error is None and "<summary>" in text_of(session.context().messages[1])
    else:
        assert any(
            guard in status.last_error.message for guard in ("cut off", "max_summary_tokens", "smaller")
        )
    assert list(session.history()) == before
    assert client.messages.create(model=MODEL, max_tokens=4, **session.context()).content
