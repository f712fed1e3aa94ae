"""Files that the real frameworks write, imported and then carried on."""

import json
import sys

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage, messages_to_dict
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel as FakeModel

from memstore import InvalidMessage
from memstore._messages.text import text_of
from memstore.integrations import _extras
from memstore.integrations.langchain import MemStoreMiddleware
from memstore.integrations.openai_agents import Session
from memstore.testing import check_request
from support.messages import assistant, call, result, stored, user
from support.transcripts import as_file, jsonl, read, read_and_told

HISTORY = [
    HumanMessage("Count the jars.", name="Ada"),
    AIMessage("", tool_calls=[{"id": "c1", "name": "look", "args": {"shelf": 2}}]),
    ToolMessage("9 jars", tool_call_id="c1", name="look"),
    AIMessage("Nine."),
]
MESSAGES = [
    user("Count the jars."),
    assistant(call("c1", shelf=2)),
    user(result("c1", "9 jars")),
    assistant("Nine."),
]
WRITERS = {
    "messages_to_dict": lambda messages: json.dumps(messages_to_dict(messages)),
    "dumps": dumps,
    "a graph's state": lambda messages: dumps({"messages": messages}),
    "model_dump": lambda messages: jsonl(*(message.model_dump() for message in messages)),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_langchains_messages_are_stored_as_its_middleware_would(sync_store, model, write):
    session = sync_store.import_session(as_file(write(HISTORY)), "imported")
    assert stored(session) == MESSAGES
    assert [entry.speaker for entry in session.history()] == ["Ada", None, None, None]

    claude = ChatAnthropic(model="claude-haiku-5-5", base_url=model.url, api_key="stand-in", max_retries=0)
    agent = create_agent(claude, middleware=[MemStoreMiddleware(sync_store)])
    for name in ("imported", "recorded"):
        agent.invoke({"messages": [*HISTORY, HumanMessage("Sure?")]}, {"configurable": {"thread_id": name}})
    ours, theirs = (list(sync_store.session(name).history()) for name in ("imported", "recorded"))
    assert len(ours) == len(theirs) == 6
    assert [entry.native for entry in ours[:4]] == [entry.native for entry in theirs[:4]]


def test_a_langchain_file_with_no_ids_is_known_when_it_is_repeated(sync_store):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/jar.png"}}
    content = jsonl(
        {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain_core", "HumanMessage"],
            "kwargs": {"content": [image]},
        },
        {"type": "ai", "content": [{"type": "text", "text": "A jar."}]},
    )
    assert len({sync_store.import_session(as_file(content)).id for _ in range(2)}) == 1


def test_what_only_langchain_kept_is_told():
    messages = [
        AIMessage("", additional_kwargs={"function_call": {"name": "look", "arguments": "{}"}}),
        ToolMessage("9 jars", tool_call_id="c1", artifact=[1]),
    ]
    assert read_and_told(dumps(messages))[1] == [
        "left the field 'additional_kwargs.function_call' of 1 message out of contexts and search",
        "left out 1 tool artifact, which no model is sent",
    ]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (RemoveMessage(id="1").model_dump(), "'remove' is not one"),
        ({"lc": 1, "type": "constructor", "id": ["this", "Message"], "kwargs": {}}, "'Message' is not one"),
        ({"type": "tool", "data": {"content": "a"}}, "tool_call_id"),
        ({"type": "human", "data": {"content": 7}}, "'content'"),
        ({"type": "ai", "content": "a", "toolCalls": [{"name": "look"}]}, "format is unknown"),
        (user("q"), "unlike what comes before"),
    ],
)
def test_a_bad_langchain_message_is_named_in_one_line(line, complaint):
    with pytest.raises(InvalidMessage, match=rf"^line 2 .*{complaint}.*\Z"):
        read(jsonl(HISTORY[0].model_dump(), line))


@pytest.mark.parametrize(
    ("extra", "line"),
    [("langchain", {"type": "human", "content": "q"}), ("pydantic-ai", {"kind": "request", "parts": []})],
)
def test_a_missing_framework_is_named(monkeypatch, extra, line):
    package = "memstore.integrations." + extra.replace("-", "_")
    for name in (package, f"{package}._translate"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(_extras, "find_spec", lambda module: None)
    with pytest.raises(_extras.MissingExtra, match=f"needs the {extra} extra"):
        read(jsonl(line))


@pytest.mark.anyio
async def test_a_pydantic_ai_run_is_kept_whole(async_store):
    def look(shelf: int) -> str:
        return "9 jars"

    agent = Agent(FakeModel(custom_output_text="Nine."), tools=[look], instructions="Be brief.")
    run = await agent.run("Count the jars.")
    with pytest.warns(UserWarning, match="kept the system prompt of 2 requests only for Pydantic AI"):
        session = await async_store.import_session(as_file(run.all_messages_json()))
    entries = [entry async for entry in session.history()]
    assert [entry.native["item"] for entry in entries] == json.loads(run.all_messages_json())
    assert [entry.when for entry in entries] == [message.timestamp for message in run.all_messages()]
    context = await session.context()
    said = ["Count the jars.", '[call look] {"shelf":0}', "[result] 9 jars", "Nine."]
    assert list(map(text_of, context.messages[:4])) == said and check_request(context) == []


def test_a_pydantic_ai_file_with_no_times_is_known_when_it_is_repeated(sync_store):
    content = jsonl(
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "q"}]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": "a"}]},
    )
    assert len({sync_store.import_session(as_file(content)).id for _ in range(2)}) == 1


@pytest.mark.anyio
async def test_responses_items_are_stored_as_the_agents_sdks_session_would(async_store):
    items = [
        user("Count the jars."),
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x" * 400},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "9 jars"},
    ]
    imported = await async_store.import_session(as_file(json.dumps(items)))
    await Session(added := async_store.session("added")).add_items(items)
    ours, theirs = [[(e.message, e.native, e.tokens) async for e in s.history()] for s in (imported, added)]
    assert ours == theirs and await Session(imported).get_items() == items
    assert check_request(await imported.context()) == []
