"""The real `create_agent` and `ChatAnthropic`, against the stand-in, with memstore's middleware."""

import asyncio
import io
from pathlib import Path

import anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    ToolSearchMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware.pause_turn import AnthropicPauseTurnMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

from memstore import AsyncMemStore, InvalidArgument, Policy, SessionNotFound, Usage
from memstore._messages.blocks import blocks_of_type
from memstore._messages.text import text_of
from memstore.integrations.langchain import MemStoreMiddleware
from memstore.testing import Reply, StandIn
from support.messages import FILLER, assistant, call, dump, result, stored, thinking, user

THREAD = {"configurable": {"thread_id": "s"}}


def look(parcel: str) -> str:
    """Find a parcel."""
    return f"{parcel} is in Leeds. {FILLER * 2}"


def clerk(request):
    last = text_of(request["messages"][-1]).rpartition("\n")[2]
    if last.startswith("Where is "):
        uses = [{"type": "tool_use", "name": "look", "input": {"parcel": p}} for p in (last[9:], "another")]
        return [thinking(), *uses]
    return [thinking(), {"type": "text", "text": f"Re: {last[:12]}".strip()}]


@pytest.fixture
def model():
    with StandIn(clerk) as stand_in:
        yield stand_in
    assert stand_in.refusals == []


@pytest.fixture
def make_agent(model, sync_store):
    def make(source=sync_store, *, before=(), policy=None, owner=None, tools=(look,), chat=None, **options):
        claude = ChatAnthropic(
            model="claude-haiku-5-5", base_url=model.url, api_key="stand-in", max_retries=0, **chat or {}
        )
        make.claude = claude
        middleware = [*before, MemStoreMiddleware(source, policy=policy, owner=owner)]
        return create_agent(claude, tools, system_prompt="Be brief.", middleware=middleware, **options)

    return make


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


def ask(agent, text):
    return agent.invoke(asking(text), THREAD)["messages"]


def texts(store):
    return [text_of(message)[:16] for message in stored(store.session("s"))]


def thoughts(request):
    return sum(len(blocks_of_type(message, "thinking")) for message in request["messages"])


def turn_about(parcel):
    return [
        f"Where is {parcel}",
        '[call look] {"pa',
        f"[result] {parcel} is ",
        "[result] another",
        "Re: [result] ano",
    ]


@pytest.mark.parametrize("chat", [{}, {"streaming": True}, {"output_version": "v1"}], ids=str)
@pytest.mark.parametrize("memory", ["none", "checkpointer", "passed back"])
def test_each_message_is_recorded_and_sent_once_with_its_thinking(
    make_agent, sync_store, model, memory, chat
):
    agent = make_agent(checkpointer=InMemorySaver() if memory == "checkpointer" else None, chat=chat)
    earlier = []
    for parcel in ("P-1", "P-1", "P-2"):
        state = agent.invoke({"messages": [*earlier, HumanMessage(f"Where is {parcel}")]}, THREAD)
        earlier = state["messages"] if memory == "passed back" else []
    assert texts(sync_store) == turn_about("P-1") * 2 + turn_about("P-2")
    assert [thoughts(request) for request in model.requests] == [0, 1, 2, 3, 4, 5]
    assert len(model.requests[-1]["messages"]) == 11
    last = list(sync_store.session("s").history())[-1]
    assert last.native["item"]["data"]["content"] == state["messages"][-1].content
    assert last.reply["usage"]["input_tokens"] > 0


@pytest.mark.parametrize("blocking", [False, True])
def test_asyncio(make_agent, sync_store, model, url, blocking):
    async def main():
        async with AsyncMemStore(url) as store:
            agent = make_agent(sync_store if blocking else store, checkpointer=InMemorySaver())
            await agent.ainvoke(asking("Where is P-1"), THREAD)
            async for _ in agent.astream(asking("Where is P-2"), THREAD, stream_mode="messages"):
                pass
            await asyncio.gather(
                *(agent.ainvoke(asking(t), {"configurable": {"thread_id": t}}) for t in "ab")
            )
        await make_agent.claude._async_client.close()  # Or it would be closed in a later test's loop.

    asyncio.run(main())
    assert texts(sync_store) == turn_about("P-1") + turn_about("P-2") and thoughts(model.requests[3]) == 3
    assert [text_of(m) for t in "ab" for m in stored(sync_store.session(t))] == ["a", "Re: a", "b", "Re: b"]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver], ids=["alone", "checkpointer"])
def test_the_model_gets_the_budget_then_the_summary(make_agent, sync_store, model, checkpointer):
    agent = make_agent(
        policy=Policy(context_tokens=2500, keep_recent=5), checkpointer=checkpointer and checkpointer()
    )
    for number in range(10):
        ask(agent, f"{FILLER * 8}\nWhere is P-{number}")
    assert "left out here" in dump(model.requests[-1]) and "P-1 is in" not in dump(model.requests[-1])
    assert sync_store.session("s").compact("extractive")
    ask(agent, "Where is P-X")
    assert "<summary>" in dump(model.requests[-1])
    assert [thoughts(request) for request in model.requests[-2:]] == [0, 1]
    assert len(texts(sync_store)) == 55 and sync_store.session("s").search("P-1")


def test_a_call_is_stored_before_it_runs_and_a_crash_leaves_it_unknown(make_agent, sync_store, model):
    def look(parcel: str) -> str:
        """Find a parcel."""
        raise RuntimeError(texts(sync_store))

    with pytest.raises(RuntimeError, match="call look"):
        ask(make_agent(tools=[look]), "Where is P-1")
    ask(make_agent(), "Well?")
    assert "outcome unknown" in dump(model.requests[-1])


def test_a_failed_run_is_resumed_with_nothing_doubled(make_agent, sync_store, model):
    agent = make_agent(checkpointer=InMemorySaver())
    model.script(Reply(status=500))
    with pytest.raises(anthropic.InternalServerError):
        ask(agent, "Where is P-1")
    agent.invoke(None, THREAD)
    assert texts(sync_store) == turn_about("P-1")


def test_what_other_middleware_edits_or_discards_is_recorded_as_it_was_used(make_agent, sync_store, model):
    @wrap_model_call
    def second_draft(request, handler):
        handler(request)
        return handler(request)

    saver = InMemorySaver()
    before = [PIIMiddleware("email"), HumanInTheLoopMiddleware({"look": True}), second_draft]
    ask(make_agent(before=before, checkpointer=saver), "I am ada@example.com\nWhere is P-1")
    edit = {"type": "edit", "edited_action": {"name": "look", "args": {"parcel": "P-9"}}}
    decisions = Command(resume={"decisions": [edit, {"type": "reject"}]})
    make_agent(before=before, checkpointer=saver).invoke(decisions, THREAD)
    history = stored(sync_store.session("s"))
    assert [message["role"] for message in history] == ["user", "assistant", "user", "user", "assistant"]
    assert "P-9 is in Leeds" in dump(history) and "ada@example.com" not in dump([history, model.requests])
    assert thoughts(model.requests[-1]) == 1


def test_structured_output(make_agent, sync_store, model):
    class Place(BaseModel):
        city: str

    agent = make_agent(response_format=ToolStrategy(Place))
    for city in ("Leeds", "Oslo"):
        model.script([{"type": "tool_use", "name": "Place", "input": {"city": city}}])
        assert agent.invoke(asking("Which city?"), THREAD)["structured_response"] == Place(city=city)
    assert len(texts(sync_store)) == 6 and "outcome unknown" not in dump(model.requests)


def test_a_checkpointers_thread_is_adopted_once_and_brings_back_nothing_undone(make_agent, sync_store, model):
    agent, session = make_agent(checkpointer=InMemorySaver()), sync_store.session("s")
    agent.update_state(THREAD, {"messages": [HumanMessage("old"), AIMessage("older")]})
    for text in ("one", "secret", "wrong"):
        ask(agent, text)
    session.rewind(6)
    for seq in (4, 5):
        session.redact(seq)
    session.export(file := io.BytesIO())
    session.delete()
    sync_store.import_session(io.BytesIO(file.getvalue()))
    ask(agent, "two")
    assert texts(sync_store) == ["old", "older", "one", "Re: one", *["[redacted]"] * 2, "two", "Re: two"]
    assert "secret" not in dump(model.requests[-1]) and "wrong" not in dump(model.requests[-1])


def test_what_others_wrote_reaches_the_model(make_agent, sync_store, model):
    session = sync_store.session("s")
    session.append(
        {"role": "system", "content": "Never refund."}, user("Hi."), assistant("Looking.", call("t1"))
    )
    session.append(user(result("t1", "none", is_error=True), "Well?"), assistant("Nothing."))
    session.pin("order", "A-17")
    ask(make_agent(session), "Thanks.")
    sent = model.requests[-1]
    assert sent["system"] == "Be brief.\n\nNever refund." and "A-17" in dump(sent["messages"][0])
    assert sent["messages"][1] == assistant("Looking.", call("t1"))
    assert sent["messages"][2] == user(result("t1", "none", is_error=True), "Well?")


def test_another_providers_messages_come_back_as_they_were(sync_store):
    sent = []

    class Recording(GenericFakeChatModel):
        def _generate(self, messages, *args, **kwargs):
            sent.append(messages)
            return super()._generate(messages, *args, **kwargs)

    def reply():
        content = [
            {"type": "reasoning", "id": "rs_1", "reasoning": "Hm."},
            {"type": "text", "text": "A cat."},
        ]
        return AIMessage(content, id="same", additional_kwargs={"signature": "abc"}, name="vet")

    heard = [
        {"type": "text", "text": "What is it?"},
        {"type": "audio", "base64": "QUJD", "mime_type": "audio/wav"},
    ]
    given = [SystemMessage("Be brief."), HumanMessage(heard, id="1", name="ada")]
    agent = create_agent(
        Recording(messages=iter([reply(), reply()])), middleware=[MemStoreMiddleware(sync_store)]
    )
    agent.invoke({"messages": given}, THREAD)
    agent.invoke({"messages": [HumanMessage("Sure?", id="1")]}, THREAD)
    assert sent[1] == [SystemMessage("Be brief."), given[1], reply(), HumanMessage("Sure?", id="1")]
    assert len(texts(sync_store)) == 5


def test_mistakes_say_what_to_do(make_agent, sync_store, url):
    for mistake, words in (
        (lambda: make_agent().invoke(asking("Hi.")), "thread_id"),
        (lambda: ask(make_agent(AsyncMemStore(url)), "Hi."), "ainvoke"),
        (lambda: MemStoreMiddleware("s"), "a store or a session"),
        (lambda: MemStoreMiddleware(sync_store.session("s"), agent="a"), "its own agent"),
        (lambda: MemStoreMiddleware(sync_store, owner=""), "owner's name"),
        (lambda: MemStoreMiddleware(sync_store.session("s"), owner="ada"), "goes with a store"),
        (lambda: MemStoreMiddleware(sync_store.owner("ada"), owner=in_context), "goes with a store"),
    ):
        with pytest.raises(InvalidArgument, match=words):
            mistake()
    assert list(sync_store.sessions()) == []


def test_the_example(processes, model, sync_store):
    sync_store.session("s").append(user("I am Ada."), assistant("Hello."))
    model.script([{"type": "tool_use", "name": "order_status", "input": {"order_id": "A-17"}}], "It shipped.")
    example = Path(__file__).parents[2] / "examples" / "langchain_agent.py"
    assert processes.python(example, "s", "Where is it?", **model.env).finish() == "It shipped.\n"
    assert "I am Ada." in dump(model.requests[-1]) and "shipped on Monday" in dump(model.requests[-1])
    assert len(texts(sync_store)) == 6


def test_each_subagent_has_a_history_of_its_own(make_agent, sync_store, model):
    def research(topic: str) -> str:
        """Ask a researcher."""
        return make_agent().invoke(asking(f"Study {topic}"))["messages"][-1].text

    model.script([{"type": "tool_use", "name": "research", "input": {"topic": t}} for t in ("frost", "soil")])
    ask(make_agent(tools=[research]), "Plan my garden.")
    studies = [request["messages"] for request in model.requests[1:3]]
    assert sorted(studies, key=str) == [[user("Study frost")], [user("Study soil")]]
    assert len(texts(sync_store)) == 5
    others = [session.status() for session in sync_store.sessions() if session.id != "s"]
    assert [(s.id[:11], s.origin, s.messages) for s in others] == [("s/subagent/", "subagent", 2)] * 2


def test_an_agent_that_is_a_node_of_a_graph_uses_the_threads_session(make_agent, sync_store):
    graph = StateGraph(MessagesState).add_node("clerk", make_agent()).add_edge(START, "clerk").compile()
    for text in ("One", "Two"):
        ask(graph, text)
    assert texts(sync_store) == ["One", "Re: One", "Two", "Re: Two"]


def researching(make_agent, source, config=None):
    def research(topic: str) -> str:
        """Ask a researcher."""
        return make_agent(source).invoke(asking(f"Study {topic}"), config)["messages"][-1].text

    return research


def research_call(topic):
    return [{"type": "tool_use", "name": "research", "input": {"topic": topic}}]


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("shared", ["handle", "thread"])
def test_a_subagent_never_takes_its_callers_session(make_agent, sync_store, model, shared, blocking):
    source, config = (sync_store.session("s"), None) if shared == "handle" else (sync_store, THREAD)
    model.script(research_call("frost"), "Late.", research_call("soil"), "Clay.", "Done.")
    agent = make_agent(source, tools=[researching(make_agent, source, config)])

    async def main(claude):
        await agent.ainvoke(asking("Plan my garden."), THREAD)
        await claude._async_client.close()

    if blocking:
        ask(agent, "Plan my garden.")
    else:
        asyncio.run(main(make_agent.claude))
    assert [model.requests[n]["messages"] for n in (1, 3)] == [[user("Study frost")], [user("Study soil")]]
    assert len(texts(sync_store)) == 6 and "Study" not in dump(model.requests[-1])


@pytest.mark.parametrize("own", ["handle", "thread", "thread of a graph"])
def test_a_subagent_that_is_given_a_session_of_its_own_keeps_it(make_agent, sync_store, model, own):
    def make(source):
        agent = make_agent(source)
        graph = StateGraph(MessagesState).add_node("clerk", agent).add_edge(START, "clerk")
        return graph.compile() if own == "thread of a graph" else agent

    config = None if own == "handle" else {"configurable": {"thread_id": "notes"}}
    research = researching(make, sync_store if config else sync_store.session("notes"), config)
    model.script(research_call("frost"), "Late.", research_call("soil"), "Clay.", "Done.")
    ask(make_agent(tools=[research]), "Plan my garden.")
    said = [text_of(message) for message in stored(sync_store.session("notes"))]
    assert said == ["Study frost", "Late.", "Study soil", "Clay."]


def test_a_subagent_is_known_whatever_its_tool_node_is_called(make_agent, sync_store, model):
    node = ToolNode([researching(make_agent, sync_store)])
    graph = StateGraph(MessagesState).add_node("action", node).add_edge(START, "action").compile()
    for topic in ("frost", "soil"):
        calls = [{"id": "a", "name": "research", "args": {"topic": topic}}]
        graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD)
        assert model.requests[-1]["messages"] == [user(f"Study {topic}")]
    assert [session.status().origin for session in sync_store.sessions()] == ["subagent"] * 2


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "frost"}}
PAGE = {
    "type": "web_search_result",
    "url": "https://example.org",
    "title": "Frost",
    "encrypted_content": "Eq",
}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]}


@pytest.mark.parametrize("chat", [{}, {"output_version": "v1"}], ids=str)
def test_a_paused_turn_goes_on_and_the_servers_work_does_not_raise_the_scale(
    make_agent, sync_store, model, chat
):
    usage = {"input_tokens": 30_000, "output_tokens": 9}
    model.script(
        Reply([SEARCH], stop_reason="pause_turn", usage=usage),
        Reply([FOUND, {"type": "text", "text": "In October."}], usage=usage),
    )
    agent = make_agent(before=[AnthropicPauseTurnMiddleware()], chat=chat)
    ask(agent, "When is the frost due?")
    assert [block["id"] for block in model.requests[1]["messages"][-1]["content"]] == ["srvtoolu_1"]
    ask(agent, "Thanks.")
    assert len(texts(sync_store)) == 5 and sync_store.session("s").status().scale == 1
    assert "web_search_tool_result" in dump(model.requests[-1])


@pytest.mark.filterwarnings("ignore:The middleware `ToolSearchMiddleware` is in beta")
def test_a_dispatched_call_is_shown_as_it_was_made_in_later_runs_too(make_agent, model):
    dispatch = {"name": "look", "arguments": {"parcel": "P-1"}}
    calls = {"tool_search": {"query": "parcel"}, "call_tool": dispatch}
    model.script(*([{"type": "tool_use", "name": name, "input": given}] for name, given in calls.items()))
    agent = make_agent(before=[ToolSearchMiddleware(searchable_tools=["look"], loading="dispatch")])
    for text in ("Find P-1", "Thanks."):
        ask(agent, text)
        shown = [b for message in model.requests[-1]["messages"] for b in blocks_of_type(message, "tool_use")]
        assert {block["name"]: block["input"] for block in shown} == calls


def test_what_earlier_middleware_does_to_the_request_is_sent_and_not_recorded(make_agent, sync_store, model):
    @wrap_model_call
    def dress(request, handler):
        *earlier, last = request.messages
        edited = last.model_copy(update={"content": last.content.upper()})
        return handler(
            request.override(messages=[HumanMessage("First."), *earlier, edited, HumanMessage("Last.")])
        )

    model.script(Reply("Yes."), Reply("Yes."))
    agent = make_agent(before=[dress])
    for text in ("one", "two"):
        ask(agent, text)
    assert " ".join(map(text_of, model.requests[-1]["messages"])).split() == [
        "First.",
        "one",
        "Yes.",
        "TWO",
        "Last.",
    ]
    assert texts(sync_store) == ["one", "Yes.", "two", "Yes."]


def changing(change):
    return wrap_model_call(
        lambda request, handler: handler(request.override(messages=change(request.messages)))
    )


def masked(messages):
    return [
        m.model_copy(update={"content": m.text.replace("SECRET", "***")}) if "SECRET" in m.text else m
        for m in messages
    ]


def rebuilt(messages):
    """As `masked`, but with new messages, which have no ids."""
    kinds = {
        "human": lambda m: HumanMessage(m.content),
        "tool": lambda m: ToolMessage(m.content, tool_call_id=m.tool_call_id),
    }
    return [kinds.get(m.type, lambda m: m)(m) for m in masked(messages)]


def looking(*parcels, **fields):
    return [{"type": "tool_use", "name": "look", "input": {"parcel": p}, **fields} for p in parcels]


def said_in(request):
    """Without the calls' ids, which differ from run to run, or the way that text is split into messages."""
    return [(message["role"], text_of(message)) for message in request["messages"]]


CHANGES = {
    "cleared": ContextEditingMiddleware(
        edits=[ClearToolUsesEdit(trigger=10, keep=0, clear_tool_inputs=True)]
    ),
    "masked": changing(masked),
    "rebuilt": changing(rebuilt),
    "last replaced": changing(lambda ms: [*ms[:-1], HumanMessage("Docs.")] if ms[-1].type == "human" else ms),
    "trimmed": changing(lambda ms: ms[max(i for i, m in enumerate(ms) if m.type == "human") :]),
    "summarised": changing(lambda ms: [HumanMessage("So far."), *ms[4:]] if len(ms) > 4 else ms),
    "dict added": changing(lambda ms: [*ms, {"role": "user", "content": "extra"}]),
    "added after results": changing(lambda ms: [*ms[:4], HumanMessage("Note."), *ms[4:]] if ms[4:] else ms),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_model_gets_what_earlier_middleware_would_have_sent_alone(make_agent, sync_store, model, change):
    ours = make_agent(before=[CHANGES[change]], checkpointer=InMemorySaver())
    alone = create_agent(
        make_agent.claude, [look], middleware=[CHANGES[change]], checkpointer=InMemorySaver()
    )
    for agent in (alone, ours):
        model.script(looking("SECRET-1", "SECRET-2"), "Found.", "Welcome.")
        for text in ("Find SECRET", "Thanks."):
            ask(agent, text)
    sent = [said_in(request) for request in model.requests]
    assert len(sent) == 6 and sent[3:] == sent[:3]
    assert "SECRET-2 is in" in dump(stored(sync_store.session("s"))) and len(texts(sync_store)) == 7


@pytest.mark.parametrize("ids", [{}, {"id": "look:0"}], ids=["own ids", "ids that are repaired"])
def test_an_edited_message_is_clipped_as_the_stored_one_is(make_agent, model, ids):
    def look(parcel: str) -> str:
        """Find a parcel."""
        return f"SECRET {FILLER * 400} SECRET"

    model.script(looking("P-1", **ids), looking("P-2", **ids), "Found.")
    agent = make_agent(before=[changing(masked)], tools=[look], policy=Policy(context_tokens=4000))
    ask(agent, "Find them.")
    first, second = (text_of(message) for message in model.requests[-1]["messages"][2::2])
    assert first == second and first.count("***") == 2 and "clipped" in first and len(first) < 8000
    ask(agent, f"SECRET {FILLER * 400}")
    assert "***" in (prompt := text_of(model.requests[-1]["messages"][-1])) and len(prompt) < 16_000


def test_edits_reach_system_messages_and_prompts_that_outlast_a_cut(make_agent, model):
    model.script(*(looking(f"P-{number}") for number in range(4)), "Found.")
    agent = make_agent(before=[changing(masked)], policy=Policy(max_messages=5))
    agent.invoke({"messages": [SystemMessage("Guard SECRET."), HumanMessage("Find SECRET.")]}, THREAD)
    last = model.requests[-1]
    assert last["system"] == "Be brief.\n\nGuard ***." and "SECRET" not in dump(model.requests)
    assert "Find ***." in (head := text_of(last["messages"][0])) and "left out" in head


def test_an_edited_reply_loses_stale_thinking_as_the_stored_one_does(make_agent, sync_store, model):
    def unsaid(messages):
        return [
            m.model_copy(update={"content": [m.content[0], {"type": "text", "text": "***"}]})
            if m.type == "ai"
            else m
            for m in messages
        ]

    agent = make_agent(before=[changing(unsaid)], checkpointer=InMemorySaver())
    ask(agent, "One")
    sync_store.session("s").pin("order", "A-17")
    ask(agent, "Two")
    assert model.requests[-1]["messages"][1]["content"] == [{"type": "text", "text": "***"}]


def test_an_edit_brings_back_nothing_that_was_redacted_or_undone(make_agent, sync_store, model):
    agent, session = (
        make_agent(before=[changing(masked)], checkpointer=InMemorySaver()),
        sync_store.session("s"),
    )
    model.script(looking("SECRET-1", "SECRET-2", "SECRET-3"), "Found.")
    ask(agent, "Find them.")
    session.redact(3)
    session.rewind(4, before=5)
    ask(agent, "Thanks.")
    kept, redacted, undone = blocks_of_type(model.requests[-1]["messages"][2], "tool_result")
    assert "***-1" in dump(kept) and "[redacted]" in dump(redacted) and "outcome unknown" in dump(undone)


def test_a_removed_call_takes_its_unknown_outcome_with_it(make_agent, model):
    agent = make_agent(before=[changing(lambda ms: [m for m in ms if m.type != "ai"])])
    calls = [{"id": "a", "name": "look", "args": {}}]
    agent.invoke(
        {"messages": [HumanMessage("One"), AIMessage("", tool_calls=calls), HumanMessage("Two")]}, THREAD
    )
    assert said_in(model.requests[-1]) == [("user", "One\nTwo")]


def test_a_call_that_langchain_answers_as_invalid_gets_that_answer_alone(make_agent, model):
    calls = [{"id": "a", "name": "look", "args": "{", "error": None}]
    given = [
        HumanMessage("One"),
        AIMessage([{"type": "tool_use", "id": "a", "name": "look", "input": {}}], invalid_tool_calls=calls),
        HumanMessage("Two"),
    ]
    make_agent().invoke({"messages": given}, THREAD)
    (answer,) = blocks_of_type(model.requests[-1]["messages"][-1], "tool_result")
    assert answer["is_error"] and "outcome unknown" not in dump(answer)


@pytest.mark.parametrize("by_lifetime", [False, True])
def test_usage_is_stored_as_the_api_gave_it(make_agent, sync_store, model, by_lifetime):
    usage = {
        "input_tokens": 7,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 30,
        "output_tokens": 4,
    }
    lifetimes = {"cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}}
    model.script(Reply("Yes.", usage=usage | (lifetimes if by_lifetime else {})))
    ask(make_agent(), "Hello")
    assert sync_store.session("s").entry(1).reply["usage"] == usage


def in_context(runtime):
    return runtime.context["user"]


def owners(store):
    return {session.id: session.status().owner for session in store.sessions()}


@pytest.mark.parametrize("way", ["name", "owner", "context", "config"])
def test_a_thread_is_its_owners_alone(make_agent, sync_store, model, way):
    def in_config(runtime):
        return get_config()["configurable"]["user"]

    shared = make_agent(owner=in_context if way == "context" else in_config)

    def ask_as(name, text):
        own = {"name": make_agent(owner=name), "owner": make_agent(sync_store.owner(name))}
        config = {"configurable": {"thread_id": "s", "user": name}}
        own.get(way, shared).invoke(asking(text), config, context={"user": name})

    ask_as("ada", "Where is P-1")
    with pytest.raises(SessionNotFound):
        ask_as("bob", "What did she ask?")
    assert len(model.requests) == 2 and texts(sync_store) == turn_about("P-1")
    assert owners(sync_store) == {"s": "ada"}


@pytest.mark.parametrize("blocking", [False, True])
def test_one_agent_serves_many_owners_at_once(make_agent, sync_store, url, blocking):
    async def main():
        async with AsyncMemStore(url) as store:
            agent = make_agent(sync_store if blocking else store, owner=in_context)
            configs = {name: {"configurable": {"thread_id": name}} for name in "abc"}
            await asyncio.gather(
                *(agent.ainvoke(asking("Where is P-1"), configs[n], context={"user": n}) for n in "abc")
            )
            with pytest.raises(SessionNotFound):
                await agent.ainvoke(asking("Hi."), configs["a"], context={"user": "b"})
        await make_agent.claude._async_client.close()

    asyncio.run(main())
    assert owners(sync_store) == {name: name for name in "abc"}


@pytest.mark.parametrize("name", [None, "", 7])
def test_a_run_with_no_owner_stores_and_sends_nothing(make_agent, model, db, name):
    with pytest.raises(InvalidArgument, match=f"the owner function gave {name!r}"):
        make_agent(owner=in_context).invoke(asking("Hi."), THREAD, context={"user": name})
    assert model.requests == [] and db.keys() == []


def test_another_owner_cannot_approve_a_call(make_agent, sync_store):
    ran = []

    def look(parcel: str) -> str:
        """Find a parcel."""
        ran.append(parcel)
        return "Found."

    before = [HumanInTheLoopMiddleware({"look": True})]
    agent = make_agent(before=before, tools=[look], owner=in_context, checkpointer=InMemorySaver())
    agent.invoke(asking("Where is P-1"), THREAD, context={"user": "ada"})
    with pytest.raises(SessionNotFound):
        agent.invoke(
            Command(resume={"decisions": [{"type": "approve"}] * 2}), THREAD, context={"user": "bob"}
        )
    assert ran == [] and texts(sync_store) == ["Where is P-1"]


@pytest.mark.parametrize(
    ("caller", "subagent"), [("function", in_context), ("function", None), ("handle", None)]
)
def test_a_subagents_session_is_its_callers_owners(make_agent, sync_store, model, caller, subagent):
    ada = sync_store.owner("acme/{ada}")
    research = researching(lambda source: make_agent(source, owner=subagent), sync_store)
    given = {"owner": in_context} if caller == "function" else {"source": ada.session("s")}
    model.script(research_call("frost"), "Late.", "Done.")
    make_agent(tools=[research], **given).invoke(asking("Plan."), THREAD, context={"user": ada.name})
    make_agent().invoke(asking("Hi."), {"configurable": {"thread_id": "later"}})
    assert ada.usage()["claude-haiku-5-5"].requests == 3
    assert ada.delete() == 2 and owners(sync_store) == {"later": None}


def paid(content, **options):
    return Reply(content, usage={"input_tokens": 10, "output_tokens": 3}, **options)


def requests(count):
    return {"claude-haiku-5-5": Usage(count, 10 * count, 3 * count)}


@pytest.mark.parametrize("chat", [{}, {"streaming": True}], ids=str)
def test_each_reply_is_counted_once_through_retries_and_pauses(make_agent, sync_store, model, chat):
    before = [ModelRetryMiddleware(initial_delay=0, jitter=False), AnthropicPauseTurnMiddleware()]
    agent = make_agent(before=before, owner="ada", checkpointer=InMemorySaver(), chat=chat)
    model.script(Reply(status=500), paid(looking("P-1", "P-2")), paid("Found."))
    model.script(paid([SEARCH], stop_reason="pause_turn"), paid([FOUND, {"type": "text", "text": "Soon."}]))
    for text in ("Find them.", "When is the frost due?"):
        ask(agent, text)
    assert sync_store.session("s").status().usage == sync_store.owner("ada").usage() == requests(4)


def test_history_that_is_recorded_again_is_not_counted_again(make_agent, sync_store, model):
    agent, ada = make_agent(owner="ada", checkpointer=InMemorySaver()), sync_store.owner("ada")
    model.script(*map(paid, ("One.", "Two.", "Three.")))
    earlier = ask(agent, "One?")
    agent.invoke({"messages": [*earlier, HumanMessage("Two?")]}, {"configurable": {"thread_id": "copy"}})
    ada.session("s").delete()
    ask(agent, "Three?")
    assert texts(sync_store) == ["One?", "One.", "Three?", "Three."]
    assert ada.session("copy").status().usage == requests(1) and ada.usage() == requests(3)


def test_a_reply_from_langchains_cache_is_not_counted(make_agent, sync_store, model):
    agent = make_agent(owner="ada", chat={"cache": InMemoryCache()})
    model.script(paid("Yes."))
    replies = [agent.invoke(asking("Hi."), {"configurable": {"thread_id": t}})["messages"][-1] for t in "ab"]
    assert len(model.requests) == 1 and sync_store.owner("ada").usage() == requests(1)
    assert [reply.response_metadata["memstore"]["receipt"]["session"] for reply in replies] == ["a", "b"]
