"""The OpenAI Agents SDK's real Runner, over HTTP, on a memstore session."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import openai
import pytest
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

from memstore import Policy, SessionNotFound, TurnBusy, TurnLost
from memstore.integrations.openai_agents import Session
from memstore.testing import check_request
from support.messages import FILLER, assert_tiled, dump
from support.responses import Responses
from support.waiting import wait_until

pytestmark = pytest.mark.anyio

SMALL = Policy(context_tokens=2000, keep_recent=3, cooldown=0)
QUIET = RunConfig(tracing_disabled=True)


@function_tool
def look(parcel: str) -> str:
    """Find a parcel."""
    return f"{parcel} is in Leeds. {FILLER * 2}"


@function_tool(needs_approval=True)
def refund(parcel: str) -> str:
    """Refund a parcel."""
    return f"{parcel} was refunded."


def clerk(items):
    said = items[-1].get("content")
    if said == "Break.":
        return None
    if said == "Refund it.":
        return [("refund", {"parcel": "P-0"})]
    if isinstance(said, str) and said.startswith("Where is "):
        return [("look", {"parcel": said[9:]}), ("look", {"parcel": "another"})]
    return f"Re: {said or 'tools'}"


@pytest.fixture
def api():
    with Responses(clerk) as api:
        yield api
    assert api.refusals == []


@pytest.fixture
async def run(api):
    async with openai.AsyncOpenAI(base_url=api.url, api_key="stand-in", max_retries=0) as client:
        agent = Agent("clerk", model=OpenAIResponsesModel("any", client), tools=[look, refund])

        async def run(prompt, session, streamed=False):
            if not streamed:
                return await Runner.run(agent, prompt, session=session, run_config=QUIET)
            result = Runner.run_streamed(agent, prompt, session=session, run_config=QUIET)
            async for _ in result.stream_events():
                pass
            return result

        yield run


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_run_comes_back_exactly_and_is_an_ordinary_history(async_store, api, run, streamed):
    plain = async_store.session("s")
    first = await run("Where is P-17", Session(plain), streamed)
    assert await Session(plain).get_items() == first.to_input_list()
    await run("Thanks.", Session(async_store.session("s")), streamed)
    assert api.inputs[-1] == [*first.to_input_list(), {"role": "user", "content": "Thanks."}]

    assert "P-17 is in Leeds" in (await plain.search("P-17 Leeds"))[0].text
    context = await plain.context()
    assert check_request(dict(context)) == [] and "P-17 is in Leeds" in dump(context)
    assert not {"missing_result", "orphan_result"} & {repair.kind for repair in context.repairs}


async def test_workers_compact_it_between_whole_replies(async_store, sync_store, api, run, processes):
    processes.worker("--summarizer", "extractive")
    session, plain = Session(async_store.session("s", policy=SMALL)), sync_store.session("s")
    for number in range(12):
        await run(f"Where is P-{number}", session)
    wait_until(lambda: plain.summaries() and plain.status().tokens < SMALL.compact_at_tokens, "the worker")
    await run("Thanks.", session)

    everything = await session.get_items(1000)
    assert len(everything) == 12 * 8 + 3
    assert_tiled(plain.summaries())
    assert all(
        everything[s.end].get("role") == "user" or "rs_" in everything[s.end]["id"] for s in plain.summaries()
    )
    end = plain.summaries()[-1].end
    items = await session.get_items()
    assert items[0] == everything[0] and "<summary>" in items[1]["content"]
    assert items[end - len(everything) :] == everything[end:] and "<summary>" in dump(api.inputs[-1])


async def test_an_approval_is_resumed_by_another_handle_after_a_compaction(async_store, api, run):
    plain = async_store.session("s", policy=Policy(keep_recent=0))
    for number in range(4):
        await run(f"Where is P-{number}", Session(plain))
    paused = await run("Refund it.", Session(plain))
    assert await plain.compact("extractive")
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    await run(state, Session(async_store.session("s")))
    await run("Thanks.", Session(plain))
    outputs = [item["output"] for item in api.inputs[-1] if item.get("type") == "function_call_output"]
    assert outputs.count("P-0 was refunded.") == 1


async def test_a_turn_fences_the_runs_writes_and_undoes_an_unanswered_one(async_store, db, run):
    session = Session(async_store.session("s"))
    async with session.turn():
        await run("Hello.", session)
        with pytest.raises(TurnBusy):
            async with Session(async_store.session("s")).turn(wait=0):
                pass
    before = await session.get_items()
    with pytest.raises(openai.BadRequestError):
        async with session.turn():
            await run("Break.", session)
    assert await session.get_items() == before

    async with session.turn():
        db.delete("memstore:{s}:turn")
        for write in (run("Late.", session), session.pop_item(), session.clear_session()):
            with pytest.raises(TurnLost):
                await write
    assert await session.get_items() == before


def test_a_blocking_store_serves_run_sync_and_any_event_loop(sync_store, db, api):
    client = openai.AsyncOpenAI(base_url=api.url, api_key="stand-in", max_retries=0)
    agent, session = (
        Agent("clerk", model=OpenAIResponsesModel("any", client)),
        Session(sync_store.session("s")),
    )

    def ask():
        with session.turn():
            Runner.run_sync(agent, "q0", session=session, run_config=QUIET)
        with session.turn(), pytest.raises(TurnLost):
            db.delete("memstore:{s}:turn")
            Runner.run_sync(agent, "Late.", session=session, run_config=QUIET)
        with closing(asyncio.get_event_loop()) as loop:  # The one that run_sync keeps for its thread.
            loop.run_until_complete(client.close())

    with ThreadPoolExecutor(1) as thread:
        thread.submit(ask).result()
    assert_answered_in_turn(asyncio.run(session.get_items()), 1)


@pytest.mark.parametrize("blocking", [False, True])
async def test_tasks_that_share_a_session_each_have_their_own_turn(async_store, sync_store, run, blocking):
    session = Session((sync_store if blocking else async_store).session("s"))

    async def ask(number):
        async with session.turn():
            await run(f"q{number}", session, streamed=number % 2)

    await asyncio.gather(*map(ask, range(6)))
    assert_answered_in_turn(await session.get_items(), 6)


def assert_answered_in_turn(items, turns):
    assert len(items) == 3 * turns
    assert [i["content"][0]["text"] for i in items[2::3]] == [f"Re: {i['content']}" for i in items[::3]]


async def test_the_example_in_two_processes_takes_turns(async_store, sync_store, db, api, processes):
    example = Path(__file__).parents[2] / "examples" / "openai_agents_session.py"
    questions = [[f"{name}{number}" for number in range(8)] for name in "ab"]
    with sync_store.session("s").turn():  # So that both are waiting when the race starts.
        started = [processes.python(example, "s", *asked, **api.env) for asked in questions]
        wait_until(lambda: db.zcard("memstore:{s}:waiters") == 2, "both to wait", 150)
    for process, asked in zip(started, questions, strict=True):
        assert process.finish().splitlines() == [f"Re: {question}" for question in asked]
    assert_answered_in_turn(await Session(async_store.session("s")).get_items(), 16)
    assert [len(items) for items in api.inputs] == list(range(1, 48, 3))


async def test_messages_appended_while_another_process_compacts_all_survive(async_store, api, processes):
    session = Session(async_store.session("s"))
    for number in range(20):
        await session.add_items([{"role": "user", "content": f"q{number} {FILLER}"}, *api.output(FILLER)])
    compactor = processes.agent("""
        def summarise(request):
            print("summarising")
            while not os.path.exists("appended"):
                time.sleep(0.02)
            return "They spoke of crates."
        assert store.session("s").compact(summarise)
    """).wait_for("summarising")
    late = [{"role": "user", "content": f"late {number}"} for number in range(10)]
    for item in late:
        await session.add_items([item])
    Path("appended").touch()
    compactor.finish()
    items = await session.get_items()
    assert items[-10:] == late and "They spoke of crates." in items[1]["content"] and len(items) < 25


async def test_the_reminder_is_sent_next_to_the_new_prompt(async_store, api, run):
    handle = async_store.session("s")
    await handle.remind("Be brief.")
    for prompt in ("Hello", "Where is P-17", "Thanks."):
        await run(prompt, Session(handle))
        sent = [item.get("content") for item in api.inputs[-1]]
        assert sent[sent.index(prompt) - 1] == "<nag-reminder>Be brief.</nag-reminder>"
        assert dump(sent).count("Be brief.") == 1


@pytest.mark.parametrize("kind", ["async_store", "sync_store"])
async def test_every_method_refuses_another_owners_session(async_store, sync_store, api, run, kind):
    store = async_store if kind == "async_store" else sync_store
    adas, bobs = (Session(store.owner(name).session("s")) for name in ("ada", "bob"))
    await run("Mine first.", bobs)
    await bobs.get_items()  # Both have a context in the store's cache.
    await bobs.clear_session()
    await run("Where is P-17", adas)
    items, requests = await adas.get_items(), len(api.inputs)

    async def take_turn():
        async with bobs.turn(wait=0):
            pass

    attempts = {
        "get_items": [bobs.get_items, lambda: bobs.get_items(2), lambda: run("Well?", bobs)],
        "add_items": [lambda: bobs.add_items([{"role": "user", "content": "Mine."}])],
        "pop_item": [bobs.pop_item],
        "clear_session": [bobs.clear_session],
        "turn": [take_turn],
    }
    assert attempts.keys() == {name for name in vars(Session) if not name.startswith("_")}
    async with adas.turn():
        for attempt in (each for some in attempts.values() for each in some):
            with pytest.raises(SessionNotFound):
                await attempt()
    assert await adas.get_items() == items and len(api.inputs) == requests
