"""The contract of Pydantic AI's `ConversationStore`, with its in-memory store as the model."""

import asyncio
import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from pydantic_ai import BinaryContent, DeferredToolRequests, ImageUrl
from pydantic_ai import messages as ai
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.usage import RequestUsage, RunUsage

from memstore import AsyncSession, InvalidArgument, InvalidMessage, Unavailable, Usage
from memstore.integrations.pydantic_ai import ConversationStore
from memstore.integrations.pydantic_ai._translate import from_file
from support.messages import dump

pytestmark = pytest.mark.anyio

USED = RequestUsage(input_tokens=100, cache_read_tokens=60, cache_write_tokens=10, output_tokens=5)


def exchange(text, **when):
    return [
        ai.ModelRequest([ai.UserPromptPart(text, **when)], **when),
        ai.ModelResponse([ai.TextPart(f"Re: {text}")], model_name="m", usage=USED, **when),
    ]


def texts(conversation):
    return [part.content for message in conversation.messages for part in message.parts]


async def say(conversations, *said, id="s", scope=None):
    conversation = await conversations.load(id) or Conversation(conversation_id=id)
    conversation.messages += [message for text in said for message in exchange(text)]
    await conversations.save(conversation, scope=scope)
    return conversation


@pytest.fixture
def conversations(async_store):
    return ConversationStore(async_store)


class Player:
    """Makes the same moves on any store, and tells what it sees in terms that leave random ids out."""

    def __init__(self, store, seed):
        self.store, self.random, self.ids, self.held = store, random.Random(seed), {None: None}, {}

    def name(self, id):
        return self.ids.setdefault(id and str(id), len(self.ids))

    async def move(self, step):
        store, pick = self.store, self.random.choice
        id, scope = pick("aabc"), pick([None, None, None, "ada", "bob"])
        kind = pick(["add"] * 4 + ["edit", "stale", "branch", "back", "back", "fork", "update", "delete"])
        record = await store.read_record(id)
        revision, tips = record and record.revision, [str(tip) for tip in record.branches] if record else []
        if kind == "branch":
            return await store.branch(id, at=pick(range(5)), expected_revision=revision, scope=scope)
        if kind == "back":
            return await store.branch(id, from_entry=pick(tips or ["none"]), expected_revision=revision)
        if kind == "fork":
            at = pick([{}, {"at": 2}, *({"from_entry": tip} for tip in tips)])
            return await store.fork(id, new_conversation_id=pick("bc"), scope=scope, source_scope=None, **at)
        if kind == "update":
            change = pick([{"title": f"T{step}", "expected_title": None}, {"title": None}, {"metadata": {}}])
            return (await store.update(id, scope=scope, **change)).title
        if kind == "delete":
            return await store.delete(id, scope=scope)
        loaded = await store.load(id, limit=pick([None, None, 2]))
        conversation = (self.held.get(id) if kind == "stale" else loaded) or Conversation(conversation_id=id)
        if kind == "edit":
            conversation = ConversationTypeAdapter.validate_json(
                ConversationTypeAdapter.dump_json(conversation)
            )
            del conversation.messages[-2:]
        when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=step)
        conversation.messages += exchange(f"q{step}", timestamp=when)[: pick([0, 1, 2, 2, 2])]
        conversation.usage = RunUsage(requests=step, tool_calls=1)
        waiting = DeferredToolRequests(approvals=[ai.ToolCallPart("refund", {"n": step}, "c")])
        conversation.deferred_tool_requests = pick([None, waiting])
        self.held.setdefault(id, conversation)
        return [self.name(entry.id) for entry in await store.save(conversation, scope=scope)]

    async def play(self, step):
        try:
            outcome = await self.move(step)
        except UserError as error:
            outcome = type(error)
        seen = [replace(outcome, revision=None) if isinstance(outcome, Conversation) else outcome]
        for record in await self.store.list_conversations():
            plain = {"revision": "", "updated_at": None, "branches": [], "branch_deferred_tool_requests": {}}
            seen += [
                replace(
                    record, head_id=self.name(record.head_id), forked_at=self.name(record.forked_at), **plain
                )
            ]
            seen += [{self.name(tip): calls for tip, calls in record.branch_deferred_tool_requests.items()}]
            for tip in (record.head_id, *record.branches):
                line = await self.store.read_history(tip, limit=self.random.choice([None, None, 0, 1, 3]))
                seen += [[(self.name(e.id), self.name(e.parent_id), e.message) for e in line]]
        for scope in (None, "ada"):
            seen += [
                [each.conversation_id for each in await self.store.list_conversations(scope=scope, limit=1)]
            ]
        return seen


@pytest.mark.parametrize(("seed", "kind"), [(1, "async_store"), (3, "sync_store")])
async def test_it_does_what_the_in_memory_store_does(async_store, sync_store, seed, kind):
    store = ConversationStore(async_store if kind == "async_store" else sync_store)
    ours, model = Player(store, seed), Player(InMemoryConversationStore(), seed)
    for step in range(60):
        assert await ours.play(step) == await model.play(step), f"step {step}"


async def test_messages_come_back_equal_and_can_be_searched(conversations, async_store):
    files = [BinaryContent(b"\xff\x00", media_type="audio/wav"), ImageUrl("http://127.0.0.1:1/a.png")]
    messages = [
        ai.ModelRequest(
            [ai.SystemPromptPart("Be kind."), ai.UserPromptPart(["Écoute 🎧", *files, ai.CachePoint()])]
        ),
        ai.ModelResponse(
            [
                ai.ThinkingPart("Hm.", signature="sig", provider_name="anthropic"),
                ai.NativeToolCallPart("web_search", {"query": "walrus"}, "n"),
                ai.NativeToolReturnPart("web_search", [{"title": "Tusks"}], "n"),
                ai.ToolCallPart("look", '{"cut off', "a"),
                ai.ToolCallPart("look", None, "b"),
            ],
            metadata={"mine": [1.5, None]},
        ),
        ai.ModelRequest(
            [
                ai.ToolAvailabilityDeltaPart(tools_added=["more"]),
                ai.ToolReturnPart("look", "Not JSON.", "a", outcome="failed"),
                ai.ToolReturnPart("look", {"city": "Leeds"}, "b"),
            ]
        ),
        ai.ModelResponse([]),
    ]
    await conversations.save(Conversation(conversation_id="s", messages=messages))
    assert (await conversations.load("s")).messages == messages
    session = async_store.session("s")
    for word, seq in (("Écoute", 0), ("Tusks", 1), ("Leeds", 2)):
        assert (await session.search(word))[0].seq == seq
    assert (await session.status()).messages == 4


async def test_of_saves_at_once_one_is_stored(conversations, async_store):
    await say(conversations, "first")
    copies = [await conversations.load("s") for _ in range(6)]
    for number, copy in enumerate(copies):
        copy.messages += exchange(f"q{number}")[: number % 3]
    retitled = [conversations.update("s", title=f"T{n}", expected_title=None) for n in range(3)]
    outcomes = await asyncio.gather(*map(conversations.save, copies), *retitled, return_exceptions=True)
    (saved, titled) = (n for n, each in enumerate(outcomes) if not isinstance(each, ConversationConflict))
    assert await conversations.load("s") == copies[saved]
    assert (await conversations.read_record("s")).title == f"T{titled - 6}"
    assert (await async_store.session("s").info()).title == f"T{titled - 6}"


async def test_the_primitives_take_plain_ids(conversations, async_store):
    first, second = exchange("q")
    entries = [ConversationEntry(id="1", parent_id=None, message=first)]
    entries += [ConversationEntry(id="2", parent_id="1", message=second)]
    record = ConversationRecord(conversation_id="s", head_id="2", title="Mine", scope="ada")
    await conversations.write_record(record, new_entries=entries, expected_revision=None)
    assert await conversations.read_record("s") == record
    assert (
        await conversations.read_history("2") == entries and await conversations.read_entry("2") == entries[1]
    )
    for store, id in ((conversations, "3"), (ConversationStore(async_store.owner("bob")), "2")):
        with pytest.raises(KeyError):
            await store.read_entry(id)
    for attempt in (
        conversations.write_record(replace(record, conversation_id="t", head_id="3"), expected_revision=None),
        conversations.write_record(record, new_entries=entries[::-1], expected_revision=record.revision),
        conversations.delete_record("s", expected_revision="old"),
    ):
        with pytest.raises(ConversationConflict):
            await attempt
    assert await conversations.list_conversations() == [record]


async def test_a_branch_whose_writer_died_is_finished_by_the_next_reader(
    conversations, async_store, monkeypatch
):
    revision = (await say(conversations, "one", "two")).revision

    async def lost(*_, **__):
        raise Unavailable("Redis is gone")

    with monkeypatch.context() as patch:
        patch.setattr(AsyncSession, "rewind", lost)
        await conversations.branch("s", at=2, expected_revision=revision)
    assert "two" in dump((await async_store.session("s").context()).messages)
    assert texts(await conversations.load("s")) == ["one", "Re: one"]
    assert "two" not in dump((await async_store.session("s").context()).messages)


async def test_each_reply_is_counted_once(conversations, async_store):
    conversation = await say(conversations, "one", "two", scope="ada")
    await conversations.fork("s")
    conversation = await conversations.branch("s", at=2, expected_revision=conversation.revision)
    (tip,) = (await conversations.read_record("s")).branches
    conversation = await conversations.branch("s", from_entry=tip, expected_revision=conversation.revision)
    conversation.messages[0] = exchange("edited")[0]
    assert len(await conversations.save(conversation)) == 4
    assert await async_store.owner("ada").usage() == {"m": Usage(2, 60, 10, 120, 20)}


async def test_what_others_append_is_read_and_is_no_conflict(async_store):
    conversations = ConversationStore(async_store, agent="clerk")
    conversation, other = await say(conversations, "one"), async_store.session("s", agent="boss")
    await other.append("Plain.")
    await other.mailbox.send("clerk", "For you.")
    await other.mailbox.send("cook", "Not for you.")
    for agent in ("clerk", "cook"):
        await async_store.session("s", agent=agent).mailbox.deliver()
    conversation.messages += exchange("two")
    await conversations.save(conversation)
    *_, plain, mail, two, _ = said = texts(await conversations.load("s"))
    assert (len(said), plain, two) == (6, "Plain.", "two") and "For you." in mail

    serialised = ConversationTypeAdapter.dump_json(await conversations.load("s"))
    await other.append("Late.")
    with pytest.raises(ConversationConflict, match="others have appended"):
        await conversations.save(ConversationTypeAdapter.validate_json(serialised))
    assert texts(await conversations.load("s")) == [*said, "Late."]


async def test_an_append_just_before_the_write_is_kept(conversations, async_store):
    conversation = await say(conversations, "one")
    conversation.messages += exchange("two")
    write = conversations.write_record

    async def late(*arguments, **keywords):
        await async_store.session("s").append("Between.")
        await write(*arguments, **keywords)

    conversations.write_record = late
    await conversations.save(conversation)
    assert texts(await conversations.load("s")) == ["one", "Re: one", "Between.", "two", "Re: two"]


async def test_undo_and_redact_reach_the_conversation(conversations, async_store, db):
    await say(conversations, "one")
    await conversations.update("s", title="Kept")
    stale, session = await say(conversations, "two"), async_store.session("s")
    await session.rewind(2)
    with pytest.raises(ConversationConflict):
        await conversations.save(stale)

    conversation, call = await conversations.load("s"), ai.ToolCallPart("pay", {"pin": "hunter2"}, "c")
    conversation.messages += [exchange("three")[0], ai.ModelResponse([call])]
    conversation.deferred_tool_requests = DeferredToolRequests(approvals=[call])
    *_, entry = await conversations.save(conversation)
    await session.redact((await session.status()).last_seq)
    assert "hunter2" not in repr([each async for each in session.history(retracted=True)])
    record = await conversations.read_record("s")
    assert (record.head_id, record.title, record.deferred_tool_requests) == (entry.id, "Kept", None)
    one, _, three, erased = (await conversations.load("s")).messages
    assert (one.parts[0].content, three.parts[0].content, erased.text) == ("one", "three", "[redacted]")


async def test_a_scope_is_an_owner(conversations, async_store):
    await say(conversations, "mine", scope="ada")
    bobs = ConversationStore(async_store.owner("bob"))
    assert await bobs.load("s") is None and await bobs.list_conversations() == []
    await bobs.delete("s")
    with pytest.raises(ConversationConflict):
        await say(bobs, "yours")
    with pytest.raises(InvalidArgument, match="only the conversations of 'bob'"):
        await say(bobs, "yours", id="t", scope="ada")
    await say(bobs, "yours", id="t")
    assert await async_store.owner("ada").delete() == 1
    assert [(r.conversation_id, r.scope) for r in await conversations.list_conversations()] == [("t", "bob")]


async def test_what_cannot_be_stored_is_refused_whole(conversations, async_store):
    messages = [*exchange("one"), ai.ModelRequest([ai.ToolReturnPart("look", object(), "c")])]
    with pytest.raises(InvalidMessage, match="message 3 of 3"):
        await conversations.save(Conversation(conversation_id="s", messages=messages))
    assert not (await async_store.session("s").status()).exists
    await say(conversations, "one")
    with pytest.raises(InvalidArgument, match="metadata"):
        await conversations.update("s", title="New", metadata={"lock": object()})
    assert (await conversations.read_record("s")).title is None
    with pytest.raises(InvalidArgument, match="a store or an owner"):
        ConversationStore(async_store.session("s"))


async def test_messages_from_a_file_are_a_conversation(conversations, async_store):
    messages = exchange("one")
    items = json.loads(ai.ModelMessagesTypeAdapter.dump_json(messages))
    await async_store.session("s").append(*(entry for item in items for entry in from_file(item, "line 1")))
    assert (await say(conversations, "two")).messages[:2] == messages
    assert len((await conversations.load("s")).messages) == 4
    with pytest.raises(InvalidMessage, match=r"line 7 .*request\.parts"):
        from_file({"kind": "request"}, "line 7")
