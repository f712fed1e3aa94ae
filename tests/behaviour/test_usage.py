"""What sessions and owners have cost, by model."""

from collections import Counter, defaultdict
from dataclasses import asdict

import pytest
from redis import ConnectionError

from memstore import Usage
from memstore.summarizers import AnthropicSummarizer
from memstore.testing import Reply
from support.messages import FILLER, assistant, call

_FIELDS = {
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


def reply(model="m", **usage):
    return assistant("Hi.") | {"model": model, "usage": usage}


def test_usage_is_the_sum_of_what_the_api_reported(sync_store, model, monkeypatch):
    reported, client = defaultdict(Counter), model.client()
    post, send, sent = type(client).post, sync_store._driver.send, []

    def noting(*arguments, **options):
        answer = post(*arguments, **options)
        counts = {name: getattr(answer.usage, _FIELDS.get(name, name), 1) for name in asdict(Usage())}
        reported[answer.model].update(counts)
        return answer

    def losing_answers(commands):
        sent.append(replies := send(commands))
        if len(sent) % 5 == 0 and commands.patient:
            raise ConnectionError
        return replies

    monkeypatch.setattr(type(client), "post", noting)
    monkeypatch.setattr(sync_store._driver, "send", losing_answers)
    ada = sync_store.owner("ada")

    def run(session, key, name="claude-sonnet-5"):
        session.run(client, FILLER * 20, key=key, system=FILLER * 300, model=name, max_tokens=99)

    first = ada.session("first")
    model.script(
        [call("a")], "Done.", Reply(stop_reason="refusal"), Reply(stop_reason="schema_enforcement_failed")
    )
    for key in "aabcdefghij":
        run(first, key)
    model.script(Reply("Cut o", stop_reason="max_tokens"), "Short.")
    assert first.compact(AnthropicSummarizer("claude-haiku-5", client=client)).outcome == "compacted"
    first.redact(1)
    first.rewind(8)
    assert {name: asdict(usage) for name, usage in first.status().usage.items()} == reported
    assert (
        reported["claude-haiku-5"]["requests"] == 2 and reported["claude-sonnet-5"]["cache_read_tokens"] > 0
    )

    fork = sync_store.session("first").fork()
    assert fork.status().usage == {}
    run(fork, "k", "claude-opus-5")
    first.delete()
    run(first, "l")
    assert {name: asdict(usage) for name, usage in ada.usage().items()} == reported
    ada.delete()
    assert ada.usage() == {}


def test_the_server_s_summaries_and_advisors_are_counted_under_their_models(session):
    steps = [
        {"type": "compaction", "input_tokens": 100, "output_tokens": 10},
        {"type": "advisor_message", "model": "wise", "input_tokens": 7, "cache_read_input_tokens": 3},
        {"type": "message", "input_tokens": 5, "output_tokens": 1},
    ]
    session.append("Go.", reply(input_tokens=5, output_tokens=1, iterations=steps))
    assert session.status().usage == {"m": Usage(2, 105, 11), "wise": Usage(1, 7, 0, 3)}


@pytest.mark.parametrize("count", [-1, 1.5, "9", None, 2**70])
def test_what_is_no_count_adds_nothing(sync_store, count):
    session = sync_store.session("s")
    session.append(reply(input_tokens=count), reply(None, input_tokens=count, output_tokens=2))
    assert session.status().usage == {"unknown": Usage(1, 0, 2)}


def test_models_past_the_limit_are_counted_together(sync_store):
    ada = sync_store.owner("ada")
    for number in range(70):
        ada.session("s").append(reply(f"m{number}", input_tokens=2**31 - 1))
    assert ada.usage() == ada.session("s").status().usage
    assert (len(ada.usage()), ada.usage()["other"]) == (65, Usage(6, 6 * (2**31 - 1)))
