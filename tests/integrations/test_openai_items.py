"""The items that the OpenAI Agents SDK stores and is given back."""

import asyncio
import io
import os
import random

import pytest
from agents import SessionSettings
from agents.memory import Session as SessionProtocol

from memstore import ContextTooLarge, InvalidArgument, InvalidMessage, Policy
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import hidden_tokens
from memstore.integrations.openai_agents import Session
from memstore.integrations.openai_agents._translate import to_entry
from memstore.testing import check_request
from support.messages import FILLER, assistant, call, dump, result, thinking, user
from support.responses import Responses, refusal_of

pytestmark = pytest.mark.anyio

PIXEL = "data:image/png;base64," + (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
EVERY_KIND = [
    {"role": "developer", "content": "Be brief."},
    {
        "type": "message",
        "role": "user",
        "content": [
            {"type": "input_text", "text": "Где 订单?"},
            {"type": "input_image", "image_url": PIXEL, "detail": "low"},
            {"type": "input_file", "file_id": "file-1"},
        ],
    },
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "zeppelin"}},
    {"type": "function_call", "call_id": "c 1", "name": "look", "arguments": "{broken"},
    {"type": "function_call_output", "call_id": "c 1", "output": [{"type": "input_text", "text": "seen"}]},
    {"type": "computer_call", "id": "cu_1", "call_id": "c2", "action": {"type": "screenshot"}},
    {
        "type": "computer_call_output",
        "call_id": "c2",
        "output": {"type": "computer_screenshot", "image_url": PIXEL},
    },
    {"type": "shell_call", "call_id": "c3", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "call_id": "c3", "output": [{"stdout": "a.txt", "stderr": ""}]},
    {"type": "mcp_approval_request", "id": "mcpr_1", "name": "send", "arguments": "{}", "server_label": "x"},
    {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
    {"type": "image_generation_call", "id": "ig_1", "result": "QUJD" * 5000},
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAA"},
    {"type": "next_years_item", "nested": {"n": [1, 2.5, None]}},
    {"id": "msg_0"},
    {},
    {
        "role": "assistant",
        "content": [{"type": "refusal", "refusal": "No."}],
        "provider_data": {"model": "m"},
    },
    {"role": "user", "content": ""},
]


def said(text):
    return {"role": "user", "content": text}


def size(items):
    entries = [to_entry(item, "") for item in items]
    return sum(estimate_message(e._prepared.message) + hidden_tokens(e._prepared.native) for e in entries)


def exchange(api, prompt, *outputs):
    calls = api.output([("look", {"n": n}) for n in range(len(outputs))]) if outputs else []
    results = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": output}
        for call, output in zip(calls[1:], outputs, strict=True)
    ]
    return [said(prompt), *calls, *results, *api.output(f"Re: {prompt[:20]}")]


async def test_every_kind_of_item_comes_back_exactly_from_the_session_and_its_copies(async_store):
    plain = async_store.session("s")
    assert isinstance(Session(plain), SessionProtocol)
    await Session(plain).add_items(EVERY_KIND)
    await plain.export(file := io.BytesIO())
    copies = [await plain.fork(), await async_store.import_session(io.BytesIO(file.getvalue()), "copy")]
    for session in (plain, *copies):
        assert await Session(session).get_items() == await Session(session).get_items(99) == EVERY_KIND
        assert (await session.status()).tokens == size(EVERY_KIND)
    context = await plain.context()
    assert check_request(dict(context)) == [] and "QUJD" not in dump(context)
    assert (await plain.search("zeppelin"))[0].seq == 3

    with pytest.raises(InvalidMessage, match="native item"):
        await async_store.import_session(
            io.BytesIO(file.getvalue().replace(b'"format":"openai-agents",', b"")), "bad"
        )


async def test_limits_pop_and_clear(async_store, db):
    plain = async_store.session("s", policy=Policy(keep_recent=1))
    session = Session(plain)
    await session.add_items([])
    assert (await session.get_items(), await session.pop_item(), db.keys()) == ([], None, [])
    items = [item for number in range(8) for item in exchange(Responses(), f"q{number} {FILLER * 3}")]
    await session.add_items(items)
    assert await plain.compact("extractive")
    for limit, expected in ((0, []), (-1, []), (5, items[-5:]), (99, items)):
        assert await session.get_items(limit) == expected
    assert await Session(plain, session_settings=SessionSettings(limit=2)).get_items() == items[-2:]

    assert [await session.pop_item() for _ in range(6)] == items[:-7:-1]
    assert await plain.summaries() == [] and await session.get_items() == items[:-6]
    await session.clear_session()
    assert await session.get_items() == [] and db.keys() == []
    async with session.turn():
        await session.add_items(items)
        await session.clear_session()
        await session.add_items(items[:1])
    assert await session.get_items() == items[:1]


async def test_racing_pops_each_get_their_own_item(async_store):
    items = [said(str(number)) for number in range(12)]
    await Session(async_store.session("s")).add_items(items)
    popped = await asyncio.gather(*(Session(async_store.session("s")).pop_item() for _ in range(14)))
    assert sorted(filter(None, popped), key=lambda item: int(item["content"])) == items


async def test_bad_input_is_refused_whole(async_store, sync_store, db):
    with pytest.raises(InvalidArgument, match="not a MemStore"):
        Session(sync_store)
    with pytest.raises(InvalidArgument, match="async with"), Session(async_store.session("s")).turn():
        pass
    for bad in ("text", {"role": "user", "content": object()}):
        with pytest.raises(InvalidMessage, match="item 2 of 2"):
            await Session(async_store.session("s")).add_items([said("fine"), bad])
    assert db.keys() == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("MEMSTORE_TEST_SEEDS", 30)) // 10))
async def test_any_history_is_accepted_and_fits(async_store, seed):
    choose, api = random.Random(seed), Responses()
    policy = Policy(context_tokens=choose.choice([700, 1500, 4000]), keep_recent=choose.randrange(5))
    plain = async_store.session("s", policy=policy)
    session = Session(plain)
    for number in range(40):
        outputs = [FILLER * choose.choice([1, 1, 3, 300]) for _ in range(choose.choice([0, 0, 1, 2, 2, 40]))]
        await session.add_items(
            exchange(api, f"q{number} " + FILLER * choose.choice([0, 1, 1, 200]), *outputs)
        )
        count, event = (await plain.status()).messages, choose.random()
        if event < 0.15 and seed % 2:
            await plain.compact("extractive")
        elif event < 0.3:
            await plain.redact(choose.randrange(max(0, count - 8), count))
        elif event < 0.4:
            await session.pop_item()
        elif event < 0.5:
            await plain.append(user("Plain."), assistant(thinking(), "Looking.", call(f"t{number}")))
        items = await session.get_items()
        assert refusal_of([*items, said("Next.")], api.followers) is None
        assert 0 < size(items) <= policy.context_tokens


async def test_with_workers_down_whole_turns_are_left_out_and_the_cut_moves_rarely(async_store):
    plain, api = async_store.session("s", policy=Policy(context_tokens=6000)), Responses()
    await plain.pin("rule", "No refunds.")
    session, stored, before, moves = Session(plain), [], [], 0
    for number in range(80):
        stored += (new := exchange(api, f"q{number}", FILLER))
        await session.add_items(new)
        items = await session.get_items()
        moves, before = moves + (items[: len(before)] != before), items
    opening, pins, omission, *tail = items
    assert opening == stored[0] and "No refunds." in pins["content"]
    assert omission["content"].startswith(f"[{len(stored) - len(tail) - 1} earlier messages")
    assert tail == stored[-len(tail) :] and tail[0]["role"] == "user" and size(tail) > 3000
    assert 0 < moves <= size(stored) // 2000


async def test_a_read_fetches_no_more_from_a_longer_log(async_store, db):
    fetched = []
    for turns in (200, 2000):
        session = Session(async_store.session(str(turns), policy=Policy(context_tokens=2000)))
        await session.add_items([item for _ in range(turns) for item in exchange(Responses(), "Well?")])
        await session.get_items()
        before = db.info("stats")["total_net_output_bytes"]
        await session.get_items()
        fetched.append(db.info("stats")["total_net_output_bytes"] - before)
    assert fetched[1] < 1.2 * fetched[0]


async def test_a_huge_output_is_clipped_only_when_it_must_be(async_store):
    api, session = Responses(), Session(async_store.session("s", policy=Policy(context_tokens=4000)))
    await session.add_items(first := exchange(api, "q0", FILLER * 80))
    assert await session.get_items() == first
    await session.add_items(second := exchange(api, "q1", FILLER * 800))
    items = await session.get_items()
    assert "clipped from message 9" in items[9]["output"] and items[10:] == second[4:]
    assert await session.get_items(99) == first + second


async def test_pins_that_leave_no_room_are_an_error(async_store):
    plain = async_store.session("s", policy=Policy(context_tokens=300))
    await plain.pin("rule", FILLER * 50)
    await plain.append("Hello.")
    with pytest.raises(ContextTooLarge, match="pins"):
        await Session(plain).get_items()


@pytest.mark.parametrize("seq", range(6))
async def test_redaction_erases_the_item_and_leaves_a_valid_history(async_store, db, seq):
    plain, api = async_store.session("s"), Responses()
    items = [item | {"note": f"secret{n}"} for n, item in enumerate(exchange(api, "q", "out"))]
    await Session(plain).add_items(items)
    await plain.redact(seq)
    assert f"secret{seq}" not in dump(db.lrange("memstore:{s}:messages", 0, -1))
    left = await Session(plain).get_items()
    assert refusal_of([*left, said("Next.")], api.followers) is None and "[redacted]" in dump(left)


async def test_what_others_wrote_is_translated(async_store):
    mine, critic = (async_store.session("s", agent=name) for name in ("clerk", "critic"))
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    await async_store.session("s").append(
        user("See this.", image),
        assistant(thinking(), "Looking.", call("t1", q=1)),
        user(result("t1", "none", is_error=True)),
    )
    await Session(critic).add_items(exchange(Responses(), "Well?", "found")[1:])
    await critic.mailbox.send("clerk", "Hurry.")
    await mine.mailbox.deliver()
    await mine.remind("Be kind.")
    items = await Session(mine).get_items()
    assert items[:4] == [
        said(
            [
                {"type": "input_text", "text": "See this."},
                {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "auto"},
            ]
        ),
        {"role": "assistant", "content": "Looking."},
        {"type": "function_call", "call_id": "t1", "name": "look", "arguments": '{"q":1}'},
        {"type": "function_call_output", "call_id": "t1", "output": "[error] none"},
    ]
    starts = ['<agent name="critic">'] * 3 + ['<mail from="critic"', "<nag-reminder>"]
    assert all(
        i["role"] == "user" and i["content"].startswith(s) for i, s in zip(items[4:], starts, strict=True)
    )


def test_a_long_turn_keeps_its_prompt_with_the_reminder_after_it(sync_store):
    handle = sync_store.session("s", agent="builder", context_tokens=2000)
    handle.append("Hello", {"role": "assistant", "content": "Hi"}, "Migrate the database.")
    handle.remind("Be careful.")
    handle.mailbox.send("planner", "I have started.")
    sync_store.session("s", agent="planner").mailbox.deliver()
    session = Session(handle)
    for number in range(60):
        made = {"type": "function_call", "call_id": f"c{number}", "name": "step", "arguments": "{}"}
        asyncio.run(
            session.add_items(
                [made, {"type": "function_call_output", "call_id": f"c{number}", "output": "ok " * 40}]
            )
        )
    items = asyncio.run(session.get_items())
    at = items.index({"role": "user", "content": "Migrate the database."})
    assert "Be careful." in items[at + 1]["content"] and items[at + 2]["type"] == "function_call"
    assert items[-1]["call_id"] == "c59" and len(items) < 100
