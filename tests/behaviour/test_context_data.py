"""Contexts of real requests and of histories from bug reports. These need MEMSTORE_TEST_DATA."""

import json

import pytest

from memstore import Policy
from memstore.testing import check_request
from support.chat_completions import check_chat
from support.data import data_rows
from support.messages import dump

ROOMY = Policy(context_tokens=1_000_000)


def test_histories_from_bug_reports(sync_store):
    for row in data_rows("histories.jsonl"):
        policy = Policy(context_tokens=2000) if row["name"].startswith("budget-") else ROOMY
        session = sync_store.session(policy=policy)
        session.append(*row["messages"])
        context = session.context()
        sent = dump(context)
        assert check_request(context) == check_chat(context.to_openai()) == [], row["name"]
        assert context.tokens <= policy.context_tokens
        assert [text for text in row["must_keep"] if text not in sent] == [], row["name"]
        assert [text for text in row["must_drop"] if text in sent] == [], row["name"]


def recorded_contexts(store):
    for row in data_rows("recorded.jsonl"):
        if row["status"] == 200:
            request = {name: value for name, value in row["request"].items() if value}
            session = store.session(policy=ROOMY)
            session.append(*request["messages"])
            yield row, request, session.context(system=request.get("system"), tools=request.get("tools"))


def test_recorded_requests_pass_unchanged(sync_store):
    unchanged = 0
    for row, request, context in recorded_contexts(sync_store):
        roles = [message["role"] for message in request["messages"]]
        if roles[0] == roles[-1] == "user" and "system" not in roles and not check_request(request):
            assert (dict(context), context.repairs) == (request, []), row["source"]
            unchanged += 1
        else:
            assert check_request(context) == [], row["source"]
    print(unchanged, "requests passed unchanged")
    assert unchanged > 300


@pytest.mark.parametrize("budget", [2000, 4000, 8000])
def test_airline_runs_are_accepted_at_every_step(sync_store, budget):
    steps = 0
    for run in data_rows("tau-airline.jsonl"):
        session = sync_store.session(policy=Policy(context_tokens=budget))
        for message in run["messages"]:
            session.append(message)
            context = session.context()
            assert check_request(context) == check_chat(context.to_openai()) == []
            assert context.tokens <= budget
            steps += 1
    print(steps, "contexts")
    assert steps > 2000


def test_airline_runs_come_back_as_they_went_in(sync_store):
    def essence(message):
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return message["role"], message["content"], [(c["name"], json.loads(c["arguments"])) for c in calls]

    for run in data_rows("tau-airline.jsonl"):
        session = sync_store.session(policy=ROOMY)
        session.append(*run["messages"])
        sent = session.context(prefill=True).to_openai()["messages"]
        assert list(map(essence, sent)) == list(map(essence, run["messages"]))


@pytest.mark.filterwarnings("ignore:to_openai.. left out")
def test_recorded_requests_to_claude_can_go_to_openai(sync_store):
    for row, _, context in recorded_contexts(sync_store):
        assert check_chat(context.to_openai()) == [], row["source"]
