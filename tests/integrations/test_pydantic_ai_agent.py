"""Real Pydantic AI agents, with the anthropic SDK over HTTP to the stand-in."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, DeferredToolRequests, PromptedOutput, Tool, ToolReturn
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from memstore import InvalidArgument, Policy, SessionNotFound
from memstore._redis.rows import Codec
from memstore.adapters import text_of
from memstore.integrations.pydantic_ai import ConversationStore
from memstore.policies import estimate_tokens
from memstore.testing import StandIn
from support.messages import FILLER, dump
from support.waiting import wait_until

pytestmark = pytest.mark.anyio

SMALL = Policy(context_tokens=3000, keep_recent=4, cooldown=0)


def order_status(order_id: str) -> str:
    """Say where an order is."""
    return f"{order_id} is in Leeds. {FILLER * 2}"


def call(order_id, name="order_status"):
    return {"type": "tool_use", "name": name, "input": {"order_id": order_id}}


def clerk(request):
    last = request["messages"][-1]["content"]
    if last[-1]["type"] == "tool_result":
        return "It is on its way."
    said = next(block["text"] for block in reversed(last) if "nag-reminder" not in block["text"])
    return [call(said.split()[2])] if said.startswith("Where is") else f"Re: {said}"


@pytest.fixture
async def api():
    with StandIn(clerk) as stand_in:
        async with stand_in.async_client() as stand_in.client_for_agents:
            yield stand_in


class Desk:
    """An agent, and the framework's usual load, run and save."""

    def __init__(self, api, source, *, before=(), scope=None, name="claude-haiku-5-5", **options):
        self.api, self.conversations = api, ConversationStore(source, policy=SMALL)
        model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=api.client_for_agents))
        capabilities = [*before, self.conversations.context(scope=scope)]
        self.agent = Agent(model, capabilities=capabilities, **{"tools": [order_status], **options})

    async def load(self, limit=None, scope=None):
        return await self.conversations.load("s", limit=limit, scope=scope) or Conversation(
            conversation_id="s"
        )

    async def ask(self, prompt=None, *, limit=None, scope=None, **options):
        result = await self.agent.run(prompt, conversation=await self.load(limit, scope), **options)
        await self.conversations.save(result, scope=scope)
        assert self.api.refusals == []
        return result

    @property
    def sent(self):
        return dump(self.api.requests[-1])


@pytest.fixture
def desk(api, async_store):
    return Desk(api, async_store, system_prompt="Be kind.", instructions="Sell crates.")


def size(request):
    return estimate_tokens(request["messages"], request.get("system"))


@pytest.mark.parametrize("limit", [None, 2])
async def test_a_short_conversation_is_sent_as_it_would_be_without_memstore(api, async_store, limit):
    class Verdict(BaseModel):
        order_id: str

    options = {"system_prompt": "Be kind.", "instructions": "Sell crates.", "output_type": [str, Verdict]}
    desk, history = Desk(api, async_store, **options), None
    alone = Agent(desk.agent.model, tools=[order_status], **options)
    for prompt, replies in {
        "Hello": ["Hi."],
        "Both?": [[call("A") | {"id": "a"}, call(7) | {"id": "b"}], "Found."],
        "Sum up.": [[call("A", "final_result") | {"id": "c"}]],
        "Thanks.": ["Bye."],
    }.items():
        api.script(*replies, *replies)
        history = (await alone.run(prompt, message_history=history)).all_messages()
        expected = api.requests[-len(replies) :]
        await desk.ask(prompt, limit=limit)
        assert api.requests[-len(replies) :] == expected
    assert len((await desk.load()).messages) == (await async_store.session("s").status()).messages == 11


async def test_the_model_gets_the_summary_the_pins_and_the_reminder(desk, async_store):
    session, said = async_store.session("s"), []
    for number in range(6):
        said += (await desk.ask(f"Where is A-{number}")).new_messages()
    await session.compact(lambda _: "They spoke of crates.")
    await session.pin("plan", "Gold plan.")
    await session.remind("Be brief.")
    for limit in (None, 2):
        said += (await desk.ask(f"Hello {limit}", limit=limit)).new_messages()
        for once in (
            "Be kind.",
            "Sell crates.",
            "They spoke of",
            "Gold plan.",
            "Be brief.",
            f'"Hello {limit}',
        ):
            assert desk.sent.count(once) == 1, once
        assert "A-2 is in" not in desk.sent and "Be kind." in dump(desk.api.requests[-1]["system"])
    assert (await desk.load()).messages == said
    (usage,) = (used for model, used in (await session.status()).usage.items() if "haiku" in model)
    assert (usage.requests, usage.input_tokens) == (14, (await desk.load()).usage.input_tokens)


@pytest.mark.parametrize("is_new", [True, False])
async def test_one_long_run_stays_within_the_budget(api, async_store, is_new):
    def dump_all(order_id: str) -> str:
        return "stock " * 20_000

    desk = Desk(api, async_store, tools=[order_status, dump_all], system_prompt="Be kind.")
    if not is_new:
        await desk.ask("Hello")
    api.script(*([call(f"A-{n}"), call(f"B-{n}")] for n in range(10)), [call("C", "dump_all")], "Done.")
    result = await desk.ask("Check them all.")
    assert max(map(size, api.requests)) <= SMALL.context_tokens
    assert all(each in desk.sent for each in ("Be kind.", "Check them all.", "stock stock", "left out"))
    stored = (await desk.load()).messages
    assert stored == result.all_messages() and stored[-2].parts[0].content == dump_all("C")


async def test_the_instructions_count_toward_the_threshold(api, async_store):
    await Desk(api, async_store, instructions=FILLER * 50).ask("Hello")
    status = await async_store.session("s").status()
    assert status.tokens > status.total_tokens + 800


async def test_a_turn_reads_no_more_of_a_long_history(desk, async_store, monkeypatch):
    session, read, rows = async_store.session("s"), [], Codec.rows
    monkeypatch.setattr(Codec, "rows", lambda self, stored: read.append(len(stored)) or rows(self, stored))
    await desk.ask("Hello")
    counts = []
    for pairs in (100, 1000):
        await session.append(*[{"role": role, "content": FILLER} for role in ("user", "assistant")] * pairs)
        await desk.ask("Hello", limit=4)
        read.clear()
        await desk.ask("Again", limit=4)
        counts.append(sum(read))
    assert 0 < counts[1] <= counts[0] + 10


async def test_runs_that_are_not_saved_yet_are_sent_once(desk):
    await desk.ask("One")
    conversation = (await desk.agent.run("Two", conversation=await desk.load())).conversation
    conversation.messages.append(ModelRequest([UserPromptPart("Three")]))
    await desk.conversations.save(await desk.agent.run(conversation=conversation))
    conversation = await desk.load()
    conversation.messages.append(ModelRequest([UserPromptPart("Four")]))
    await desk.conversations.save(conversation)
    conversation.messages.append(ModelRequest([UserPromptPart("Five")]))
    async with desk.agent.run_stream("Six", conversation=conversation) as streamed:
        assert await streamed.get_output() == "Re: Six"
    said = [block["text"] for message in desk.api.requests[-1]["messages"] for block in message["content"]]
    assert said == ["One", "Re: One", "Two", "Re: Two", "Three", "Re: Three", "Four", "Five", "Six"]


async def test_another_store_approves_a_paused_call(api, async_store, sync_store):
    def refund(order_id: str) -> str:
        return f"{order_id} was refunded."

    options = {
        "tools": [order_status, Tool(refund, requires_approval=True)],
        "output_type": [str, DeferredToolRequests],
    }
    api.script([call("A"), call("A", "refund")])
    await Desk(api, async_store, **options).ask("Refund A.")
    other = Desk(api, sync_store, **options)
    approved = (await other.load()).deferred_tool_requests.build_results(approve_all=True)
    await other.ask(deferred_tool_results=approved, limit=10)
    assert other.sent.count("A was refunded.") == other.sent.count("A is in Leeds.") == 1
    assert (await other.load()).deferred_tool_requests is None


async def test_a_session_that_others_wrote_gets_the_agents_system_prompt(desk, async_store):
    session = async_store.session("s")
    result = {"type": "tool_result", "tool_use_id": "a", "content": "In Hull."}
    await session.append(
        "Find A and B.",
        {"role": "assistant", "content": [call("A") | {"id": "a"}, call("B") | {"id": "b"}]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": "A is in Hull."},
        "Hurry.",
    )
    conversation = await desk.load()
    await session.append("After the load.")
    await desk.conversations.save(await desk.agent.run("And B?", conversation=conversation))
    for once in ("Be kind.", "Find A and B.", "In Hull.", "Hurry.", "After the load.", "And B?"):
        assert desk.sent.count(once) == 1, once
    assert desk.api.refusals == [] and len((await desk.load()).messages) == 8


async def test_what_is_redacted_is_not_sent_even_from_a_copy_in_memory(desk, async_store):
    conversation = (await desk.ask("My pin is hunter2.")).conversation
    for seq in (0, 1):
        await async_store.session("s").redact(seq)
    await desk.agent.run("Well?", conversation=conversation)
    assert "hunter2" not in desk.sent and desk.sent.count("Be kind.") == 1 and desk.api.refusals == []


async def test_dynamic_prompts_and_instructions_stay_current(api, async_store):
    desk = Desk(api, async_store)
    desk.agent.system_prompt(dynamic=True)(lambda ctx: f"Prompt {ctx.deps}.")
    desk.agent.instructions(lambda ctx: f"Instruction {ctx.deps}.")
    for today, limit in enumerate((None, None, 2)):
        await desk.ask("Hello", limit=limit, deps=today)
        assert desk.sent.count(f"Prompt {today}.") == desk.sent.count(f"Instruction {today}.") == 1


async def test_another_capabilitys_edits_are_sent(api, async_store):
    def mask(messages):
        return [
            replace(m, parts=[replace(p, content=p.content.replace("hunter2", "***")) for p in m.parts])
            for m in messages
        ]

    await Desk(api, async_store).ask("My pin is hunter2.")
    desk = Desk(api, async_store, before=[ProcessHistory(mask)])
    await desk.ask("Is it hunter2?")
    assert "hunter2" not in desk.sent and desk.sent.count("***") == 3


@pytest.mark.filterwarnings("ignore:.*thinking")
async def test_thinking_goes_back_until_a_summary_changes_what_came_before(api, async_store):
    desk = Desk(api, async_store, name="claude-fable-5-1", model_settings={"thinking": True})
    for number in range(5):
        api.script([{"type": "thinking", "thinking": f"Thought {number}."}, call("A")])
        await desk.ask("Go on.")
    assert "Thought 0." in desk.sent
    await async_store.session("s").compact(lambda _: "They spoke of crates.")
    assert (await desk.agent.run("Thanks.", conversation=await desk.load())).output == "Re: Thanks."


async def test_a_redacted_result_that_ends_the_history_is_sent_once(api, async_store):
    def pin(order_id: str) -> str:
        return "hunter2"

    tools = [pin, Tool(order_status, requires_approval=True)]
    desk = Desk(api, async_store, tools=tools, output_type=[str, DeferredToolRequests])
    api.script([call("A", "pin"), call("A")], [call("B", "pin"), call("B")])
    conversation = (await desk.ask("Go.")).conversation
    await async_store.session("s").redact(2)
    approved = conversation.deferred_tool_requests.build_results(approve_all=True)
    await desk.agent.run(conversation=conversation, deferred_tool_results=approved)
    assert "hunter2" not in desk.sent and desk.sent.count("A is in Leeds.") == 1 and api.refusals == []


@pytest.mark.parametrize("limit", [None, 4])
async def test_a_prompt_that_appends_its_changes_ends_on_the_current_one(api, async_store, limit):
    desk = Desk(api, async_store)
    desk.agent.system_prompt(on_change="append", name="plan")(lambda ctx: f"Plan {ctx.deps}.")
    for number, plan in enumerate("AABBBAAABBBBBB"):
        if number == 13:
            assert await async_store.session("s").compact(lambda _: "They spoke of crates.")
        api.script("Noted.")
        await desk.ask(FILLER * 2, limit=limit, deps=plan)
        request = api.requests[-1]
        assert dump([request["system"], request["messages"]]).rpartition("Plan ")[2][0] == plan


async def test_a_conversation_may_end_on_two_replies_that_the_program_made(desk):
    conversation = (await desk.ask("One")).conversation
    conversation.messages += [ModelResponse([TextPart(text)]) for text in ("Hold on.", "I am back.")]
    await desk.conversations.save(conversation)
    await desk.ask("Two")
    assert desk.sent.count("Hold on.") == desk.sent.count("I am back.") == 1


@pytest.mark.parametrize("leading", [[], [{"role": "system", "content": "Be kind."}]])
async def test_a_conversation_may_open_on_a_greeting(desk, async_store, leading):
    await async_store.session("s").append(*leading, {"role": "assistant", "content": "Welcome."})
    await desk.ask("Hello")
    assert desk.sent.count("Welcome.") == desk.sent.count("Be kind.") == 1


async def test_a_prompted_outputs_schema_counts_toward_the_budget(api, async_store):
    class Verdict(BaseModel):
        reason: str = Field("", description=FILLER * 50)

    desk = Desk(api, async_store, output_type=PromptedOutput(Verdict))
    for _ in range(10):
        api.script("{}")
        await desk.ask(FILLER * 12)
    assert max(map(size, api.requests)) <= SMALL.context_tokens


async def test_a_deferred_tool_counts_once_it_is_found(api, async_store):
    def unlock(order_id: str) -> ToolReturn:
        return ToolReturn("Unlocked.", tools=["order_status"])

    tools = [unlock, Tool(order_status, description=FILLER * 50, defer_loading=True)]
    desk = Desk(api, async_store, tools=tools, name="claude-haiku-4-5")
    for replies, least, most in ((["Hi."], 0, 1500), ([[call("A", "unlock")], "Done."], 1500, 3000)):
        api.script(*replies)
        await desk.ask("Hello")
        status = await async_store.session("s").status()
        assert least <= status.tokens - status.total_tokens < most


async def test_a_run_that_could_not_be_saved_does_not_start(desk):
    await desk.ask("One")
    stale = await desk.load()
    await desk.ask("Two")
    for conversation in (stale, Conversation(conversation_id="s")):
        with pytest.raises(ConversationConflict, match="load it again"):
            await desk.agent.run("Three", conversation=conversation)
    assert len(desk.api.requests) == 2
    revision = (await desk.load()).revision
    await desk.agent.run(
        "Three", conversation=await desk.conversations.branch("s", at=2, expected_revision=revision)
    )
    assert "Re: One" in desk.sent and "Two" not in desk.sent and desk.api.refusals == []


async def test_a_run_reaches_only_its_own_scope(api, async_store):
    await async_store.owner("ada").pin("name", "Call her Ada.")
    desk = Desk(api, async_store, scope=lambda run: run.deps)
    await desk.ask("Mine.", scope="ada", deps="ada")
    assert "Call her Ada." in desk.sent
    for error, attempt in (
        (SessionNotFound, desk.ask("Well?", scope="bob", deps="bob")),
        (SessionNotFound, Desk(api, async_store.owner("bob")).ask("Well?")),
        (InvalidArgument, desk.ask("Well?", scope="bob", deps=None)),
        (InvalidArgument, Desk(api, async_store).ask("Well?", scope="bob")),
    ):
        with pytest.raises(error):
            await attempt
    assert len(api.requests) == 1


def test_a_blocking_store_serves_run_sync(sync_store):
    with StandIn(clerk) as api, asyncio.Runner() as runner:
        api.client_for_agents = api.async_client()
        desk = Desk(api, sync_store)
        for prompt in ("One", "Two"):
            result = desk.agent.run_sync(prompt, conversation=runner.run(desk.load(limit=1)))
            runner.run(desk.conversations.save(result))
        runner.run(api.client_for_agents.close())
    assert [text_of(message) for message in api.requests[-1]["messages"]] == ["One", "Re: One", "Two"]


def test_two_processes_share_a_conversation_through_a_workers_compaction(sync_store, db, processes):
    example = Path(__file__).parents[2] / "examples" / "pydantic_ai_agent.py"
    session, conversations = sync_store.session("s"), ConversationStore(sync_store)
    session.configure(context_tokens=2000, keep_recent=4, cooldown=0)
    asyncio.run(conversations.save(stale := Conversation(conversation_id="s")))

    def patient_clerk(request):
        if len(api.requests) == 17:
            wait_until(lambda: session.status().summaries, "a summary", 60)
        return clerk(request)

    questions = [[f"Where is {name}-{number} {FILLER * 3}" for number in range(5)] for name in "AB"]
    processes.worker(MEMSTORE_SUMMARIZER="extractive")
    with StandIn(patient_clerk) as api:
        with session.turn():  # So that both are waiting when the race starts.
            started = [processes.python(example, "s", *asked, **api.env) for asked in questions]
            wait_until(lambda: db.zcard("memstore:{s}:waiters") == 2, "both to wait", 60)
        for process in started:
            assert process.finish().count("It is on its way.") == 5

    with pytest.raises(ConversationConflict):
        asyncio.run(conversations.save(stale))
    messages = asyncio.run(conversations.load("s")).messages
    assert sorted(request.parts[0].content for request in messages[::4]) == questions[0] + questions[1]
    for prompt, result in zip(messages[::4], messages[2::4], strict=True):
        assert prompt.parts[0].content.split()[2] in result.parts[0].content
    assert len(messages) == 40 and api.refusals == [] and max(map(size, api.requests)) <= 2000
    assert "<summary>" in dump(api.requests[-1]) and "support agent" in dump(api.requests[-1]["system"])
