"""Real transcripts. These skip without MEMSTORE_TEST_DATA."""

import json

import pytest

from memstore._messages.blocks import blocks_of_type
from memstore.testing import check_request
from support.data import data_rows
from support.messages import dump
from support.transcripts import as_file, exported, jsonl


def results_in(messages):
    return [block.get("content") for message in messages for block in blocks_of_type(message, "tool_result")]


def checked_context(store, content):
    session = store.import_session(as_file(content))
    context, full, bare = session.context(), exported(session), exported(session, "messages")
    assert check_request(context) == []
    assert context.omitted == 0
    session.delete()
    assert exported(store.import_session(as_file(full))) == full
    assert dict(session.context()) == dict(context)
    session.delete()
    assert exported(store.import_session(as_file(bare)), "messages") == bare
    return context


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    ("name", "results", "left_out"),
    [
        ("small-parallel", 4, None),
        ("thinking-branches", 2, "I very much like"),
        ("v1-meta-lines", 2, "<bash-"),
    ],
)
def test_claude_code(sync_store, name, results, left_out):
    events = data_rows(f"transcripts/claude-code-{name}.jsonl")
    context = checked_context(sync_store, jsonl(*events))
    expected = results_in(event["message"] for event in events if "message" in event)
    assert results_in(context.messages) == expected and len(expected) == results
    assert "<command-name>" not in dump(context)
    if left_out:
        assert left_out in dump(events) and left_out not in dump(context)


def test_every_tau_run(sync_store):
    runs = data_rows("tau-airline.jsonl")
    assert len(runs) == 100
    for run in runs:
        context = checked_context(sync_store, json.dumps(run))
        expected = [message["content"] for message in run["messages"] if message["role"] == "tool"]
        assert [content or "" for content in results_in(context.messages)] == expected
