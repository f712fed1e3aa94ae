"""The Claude Agent SDK's session store: its own suite, what that leaves out, and its real CLI."""

import asyncio
import io
import itertools
import os
import socket
import uuid
from pathlib import Path

import pytest
from claude_agent_sdk import ClaudeAgentOptions, fork_session_via_store, project_key_for_directory, query
from claude_agent_sdk.testing import run_session_store_conformance

from memstore import AsyncMemStore, InvalidArgument, InvalidMessage, SessionNotFound, Usage
from memstore.integrations.claude_agent_sdk import SessionStore
from memstore.testing import Reply, StandIn
from support.messages import FILLER, dump

pytestmark = pytest.mark.anyio

KEY = {"project_key": "shop", "session_id": "s"}
SUB = KEY | {"subpath": "subagents/agent-1"}


def line(name, text="Hello.", **fields):
    return {"type": "user", "uuid": name, "message": {"role": "user", "content": text}, **fields}


@pytest.fixture
def transcripts(async_store):
    return SessionStore(async_store)


@pytest.mark.parametrize("owner", [None, "acme/ada"])
async def test_the_sdks_conformance_suite(async_store, db, owner):
    def empty_store():
        db.flushall()
        return SessionStore(async_store, owner=owner)

    await run_session_store_conformance(empty_store)


async def test_a_uuid_is_stored_once_and_a_line_without_one_every_time(transcripts, url):
    tag = {"type": "tag", "tag": "x"}
    await transcripts.append(KEY, [line("a", customTitle="old"), line("a", "Other."), tag])
    await transcripts.append(KEY, [line("b", customTitle="new")])
    async with AsyncMemStore(url) as other:
        await SessionStore(other).append(KEY, [line("a", customTitle="old"), tag, line("c")])
    await transcripts.append(KEY, [line("c")])
    assert await transcripts.load(KEY) == [
        *(line("a", customTitle="old"), tag, line("b", customTitle="new"), tag, line("c"))
    ]
    assert (await transcripts.list_session_summaries("shop"))[0]["data"]["custom_title"] == "new"


async def test_appends_in_one_process_keep_the_order_of_their_calls(transcripts):
    lines = [line(str(number)) for number in range(30)]
    await asyncio.gather(*(transcripts.append(KEY, [one]) for one in lines))
    assert await transcripts.load(KEY) == lines


async def test_racing_processes_store_each_uuid_once(transcripts, processes):
    code = """
        import asyncio
        from memstore.integrations.claude_agent_sdk import SessionStore
        async def main():
            transcripts = SessionStore(AsyncMemStore())
            print("ready")
            while not os.path.exists("go"):
                time.sleep(0.005)
            for n in range(60):
                names = [f"both{n}", f"{sys.argv[1]}{n}"]
                lines = [{"type": "x", "uuid": name, "lastPrompt": name} for name in names]
                await transcripts.append({"project_key": "shop", "session_id": "s"}, lines)
        asyncio.run(main())
    """
    racers = [processes.agent(code, name) for name in "ab"]
    for racer in racers:
        racer.wait_for("ready")
    Path("go").touch()
    for racer in racers:
        racer.finish()
    uuids = [one["uuid"] for one in await transcripts.load(KEY)]
    for who in ("both", "a", "b"):
        assert [u for u in uuids if u.rstrip("0123456789") == who] == [f"{who}{n}" for n in range(60)]
    assert (await transcripts.list_session_summaries("shop"))[0]["data"]["last_prompt"] == uuids[-1]


async def test_any_text_is_safe_in_a_key(transcripts, db):
    texts = ["a", "a/b", "a%2Fb", "", " ", "{a}:state", "*", "\n\x00", "щ" * 300, "щ" * 301, "\ud83d"]
    keys = [{"project_key": p, "session_id": s} for p, s in itertools.product(texts, texts[:2] + texts[-3:])]
    keys += [{"project_key": "a", "session_id": "a", "subpath": text} for text in texts if text]
    for number, key in enumerate(keys):
        await transcripts.append(key, [line(str(number))])
    assert [await transcripts.load(key) for key in keys] == [[line(str(n))] for n in range(len(keys))]
    for text in texts:
        assert {s["session_id"] for s in await transcripts.list_sessions(text)} == {*texts[:2], *texts[-3:]}
    assert set(await transcripts.list_subkeys(keys[0])) == set(texts) - {""}
    for key in keys:
        if "subpath" not in key:
            await transcripts.delete(key)
    assert db.keys() == []


async def test_awkward_lines_come_back_equal_even_through_an_export(transcripts, async_store):
    deep = {}
    for _ in range(150):
        deep = {"in": deep}
    lines = [
        line("half", "cut \ud83d"),
        line("deep", toolUseResult=deep),
        {"type": "assistant", "uuid": 7, "message": {"content": None}},
        {"type": "user", "message": "text", "n": [2**70, 1e-7]},
        {},
    ]
    await transcripts.append(KEY, lines)
    await transcripts.session(KEY).export(file := io.BytesIO())
    await transcripts.session(KEY).delete()
    await async_store.import_session(io.BytesIO(file.getvalue()))
    await transcripts.append(KEY, lines[:2])
    assert await transcripts.load(KEY) == lines
    assert (await transcripts.list_session_summaries("shop"))[0]["data"]["first_prompt"] == "cut \ud83d"


async def test_bad_input_is_refused_whole(transcripts, sync_store, db):
    with pytest.raises(InvalidArgument, match="AsyncMemStore"):
        SessionStore(sync_store)
    for key in ("s", {"project_key": "p"}, KEY | {"subpath": ""}, KEY | {"session_id": 7}):
        with pytest.raises(InvalidArgument, match="key"):
            await transcripts.append(key, [line("a")])
    for bad in ("text", line("b", n=float("nan")), line("b", n=object())):
        with pytest.raises(InvalidMessage, match="entry 2 of 2"):
            await transcripts.append(KEY, [line("a"), bad])
    assert db.keys() == []


async def test_workers_are_never_asked_and_a_summary_hides_nothing(transcripts, db):
    lines = [line(str(number), FILLER * 100) for number in range(40)]
    await transcripts.append(KEY, lines)
    status = await transcripts.session(KEY).status()
    assert status.tokens > status.policy.context_tokens and db.zcard("memstore:due") == 0
    assert await transcripts.session(KEY).compact("extractive")
    assert await transcripts.load(KEY) == lines


async def test_redaction_erases_the_line_and_its_summary_and_keeps_the_chain(transcripts, db):
    lines = [line("a", "My password is swordfish.", parentUuid=None), line("b", parentUuid="a")]
    await transcripts.append(KEY, lines)
    session = transcripts.session(KEY)
    state, messages = (f"memstore:{{{session.id}}}:{name}" for name in ("state", "messages"))
    assert "swordfish" in dump(db.hgetall(state))
    await session.redact((await session.search("swordfish"))[0].seq)
    assert "swordfish" not in dump([db.hgetall(state), db.lrange(messages, 0, -1)])
    await transcripts.append(KEY, lines)
    erased = line("a", [{"type": "text", "text": "[redacted]"}], parentUuid=None)
    assert await transcripts.load(KEY) == [erased, lines[1]]
    assert "swordfish" not in dump(await transcripts.list_session_summaries("shop"))


async def test_a_rewind_or_a_lost_tail_frees_its_uuids(transcripts, db):
    await transcripts.append(KEY, [line("a")])
    state, messages = (f"memstore:{{{transcripts.session(KEY).id}}}:{name}" for name in ("state", "messages"))
    earlier = db.hgetall(state)
    await transcripts.append(KEY, [line("b")])
    db.rpop(messages)  # As after a failover, when another writer then takes the same seq.
    db.hset(state, mapping=earlier)
    await transcripts.session(KEY).append("Not the SDK's.")
    await transcripts.append(KEY, [line("b")])
    assert await transcripts.load(KEY) == [line("a"), line("b")]
    await transcripts.session(KEY).rewind(1)
    await transcripts.append(KEY, [line("b", "Again.")])
    assert await transcripts.load(KEY) == [line("a"), line("b", "Again.")]


async def test_what_expired_is_not_listed_and_leaves_no_key(url, db):
    async with AsyncMemStore(url, ttl=1000) as store:
        transcripts = SessionStore(store)
        for key in (KEY, SUB):
            await transcripts.append(key, [line("a")])
        expiring = [key for key in db.keys() if db.ttl(key) > 0]  # noqa: SIM118
        db.delete(*expiring)
        assert await transcripts.list_sessions("shop") == []
    assert db.keys() == ["memstore:sessions"]


async def test_a_listing_reads_no_transcript_and_no_other_project(transcripts, db, url):
    async def commands():
        async with AsyncMemStore(url) as cold:
            db.config_resetstat()
            assert len(await SessionStore(cold).list_session_summaries("shop")) == 1
        return {name: stats["calls"] for name, stats in db.info("commandstats").items()}

    await transcripts.append(KEY, [line("a")])
    alone = await commands()
    for _ in range(50):
        await transcripts.append({"project_key": "other", "session_id": str(uuid.uuid4())}, [line("a")])
    assert await commands() == alone and not {"cmdstat_lrange", "cmdstat_scan"} & alone.keys()


async def seen_through(transcripts):
    return [
        await transcripts.load(KEY),
        await transcripts.load(SUB),
        await transcripts.list_subkeys(KEY),
        [listed["session_id"] for listed in await transcripts.list_sessions("shop")],
        [summary["data"]["first_prompt"] for summary in await transcripts.list_session_summaries("shop")],
    ]


async def test_owners_that_use_the_same_keys_share_nothing(async_store):
    names = [None, "ada", "ada/shop", "щ" * 300, "щ" * 301]
    stores = [SessionStore(async_store, owner=name) for name in names]
    for name, transcripts in zip(names, stores, strict=True):
        assert await seen_through(transcripts) == [None, None, [], [], []]
        for key in (KEY, SUB):
            await transcripts.append(key, [line("a", f"I am {names.index(name)}.")])
            assert (await transcripts.session(key).status()).owner == name
    for number, transcripts in enumerate(stores):
        said = f"I am {number}."
        own = [line("a", said)]
        assert await seen_through(transcripts) == [own, own, [SUB["subpath"]], ["s"], [said]]
        await transcripts.delete(KEY)
        assert await seen_through(transcripts) == [None, None, [], [], []]


async def test_an_owners_erasure_leaves_neither_text_nor_project(async_store, db):
    ada, bob = async_store.owner("ada"), SessionStore(async_store, owner="bob")
    transcripts = SessionStore(ada)
    for key in (KEY, SUB):
        await transcripts.append(key, [line("a", "swordfish"), reply_line("b", "msg_1")])
    await bob.append(bobs := KEY | {"project_key": "farm"}, [line("a")])
    assert await ada.delete() == 2
    readers = {"hash": db.hgetall, "string": db.get, "set": db.smembers}
    readers |= {"list": lambda key: db.lrange(key, 0, -1), "zset": lambda key: db.zrange(key, 0, -1)}
    left = str({key: readers[db.type(key)](key) for key in db.scan_iter()})
    assert "farm" in left and "shop" not in left and "swordfish" not in left
    assert await bob.load(bobs) == [line("a")]
    await transcripts.append(KEY, [line("a", "Anew.")])
    assert await seen_through(transcripts) == [[line("a", "Anew.")], None, [], ["s"], ["Anew."]]


async def test_what_was_read_is_refused_once_the_id_is_anothers(async_store):
    transcripts = SessionStore(async_store, owner="ada")
    await transcripts.append(KEY, [line("a")])
    await transcripts.session(KEY).delete()
    await (bobs := async_store.owner("bob").session(transcripts.session(KEY).id)).append("Mine.")
    for attempt in (transcripts.load, transcripts.delete, lambda key: transcripts.append(key, [line("a")])):
        with pytest.raises(SessionNotFound):
            await attempt(KEY)
    assert await transcripts.list_session_summaries("shop") == [] and (await bobs.status()).messages == 1


async def test_an_owner_that_cannot_be_used_is_refused(async_store, sync_store):
    for store, owner, words in (
        (async_store, "", "owner's name"),
        (async_store.owner("ada"), "bob", "leave owner= out"),
        (sync_store.owner("ada"), None, "AsyncOwner"),
    ):
        with pytest.raises(InvalidArgument, match=words):
            SessionStore(store, owner=owner)


def reply_line(name, reply_id, output=5, **fields):
    usage = {"input_tokens": 10, "output_tokens": output, "cache_read_input_tokens": 100}
    message = {"id": reply_id, "model": "haiku", "role": "assistant", "content": "Yes.", "usage": usage}
    return {"type": "assistant", "uuid": name, "message": message, **fields}


async def test_a_reply_is_counted_once_however_its_lines_come(async_store):
    ada = async_store.owner("ada")
    first = [line("a"), reply_line("b", "msg_1", output=1), reply_line("c", "msg_1")]
    for batch in (first, first, [reply_line("d", "msg_1"), reply_line("e", "msg_2")]):
        await SessionStore(ada).append(KEY, batch)
    transcripts = SessionStore(ada)
    await transcripts.session(KEY).redact(2)
    await transcripts.session(KEY).rewind(3)
    await transcripts.append(KEY, [reply_line("d", "msg_1"), reply_line("e", "msg_2")])
    await transcripts.append(SUB, [reply_line("f", "msg_3")])
    assert (await transcripts.load(KEY))[2].keys() == {"type", "uuid", "message"}
    assert (await transcripts.session(KEY).status()).usage == {"haiku": Usage(2, 20, 10, 200)}
    assert await ada.usage() == {"haiku": Usage(3, 30, 15, 300)}


async def test_a_forks_copied_replies_are_not_counted_again(async_store):
    ada, id = async_store.owner("ada"), str(uuid.uuid4())
    transcripts, key = SessionStore(ada), {"project_key": project_key_for_directory("."), "session_id": id}
    await transcripts.append(key, [line("a"), reply_line("b", "msg_1", parentUuid="a", sessionId=id)])
    fork = await fork_session_via_store(transcripts, id, ".")
    assert "msg_1" in dump(await transcripts.load(key | {"session_id": fork.session_id}))
    assert await ada.usage() == {"haiku": Usage(1, 10, 5, 100)}


@pytest.fixture
def cli():
    """A stand-in, and the environment in which the real CLI reaches that alone."""
    with StandIn(lambda request: "Noted.", system_messages=True) as model, socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))  # A proxy that refuses.
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        env = {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        env |= {name.lower(): value for name, value in env.items()}
        env |= model.env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        yield model, env
    assert model.refusals == []


@pytest.mark.long
async def test_the_real_clis_requests_are_counted_once_with_a_subagent_and_a_fork(
    async_store, cli, tmp_path, monkeypatch
):
    model, env = cli
    for name, value in (env | {"HOME": tmp_path, "CLAUDE_CONFIG_DIR": tmp_path}).items():
        monkeypatch.setenv(name, str(value))
    task = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose"}
    call = {"type": "tool_use", "name": "Agent", "input": task | {"run_in_background": False}}
    replies = ([{"type": "text", "text": "Asking."}, call], "Found.", "Done.", "Forked.")
    model.script(*(Reply(each, usage={"input_tokens": 10, "output_tokens": 3}) for each in replies))
    ada, earlier = async_store.owner("ada"), None
    for _ in range(2):
        options = ClaudeAgentOptions(
            model="claude-haiku-5-5",
            tools=["Agent"],
            setting_sources=[],
            session_store=SessionStore(ada),
            resume=earlier,
            fork_session=earlier is not None,
        )
        earlier = [message async for message in query(prompt="Go.", options=options)][-1].session_id
    assert len(model.requests) == 4 and "Done." in dump(model.requests[-1])
    assert await ada.usage() == {"claude-haiku-5-5": Usage(4, 40, 12)}
    assert len([info async for info in ada.sessions()]) == 3


@pytest.mark.long
async def test_the_example_resumes_the_real_cli_where_it_has_no_files(transcripts, processes, tmp_path, cli):
    example = Path(__file__).parents[2] / "examples" / "claude_agent_resume.py"
    model, env = cli

    def say(prompt):
        (home := tmp_path / f"machine-{len(model.requests)}").mkdir()
        output = processes.python(example, prompt, HOME=home, CLAUDE_CONFIG_DIR=home, **env).finish()
        assert output.strip().endswith("Noted."), output
        return dump(model.requests[-1]["messages"])

    say("My order is A-17.")
    assert "My order is A-17." in say("My password is swordfish.")
    project = project_key_for_directory(os.getcwd())  # noqa: PTH109
    (listed,) = await transcripts.list_sessions(project)
    session = transcripts.session({"project_key": project, "session_id": listed["session_id"]})
    await session.redact((await session.search("swordfish"))[0].seq)
    sent = say("Which order is mine?")
    assert "My order is A-17." in sent and "[redacted]" in sent and "swordfish" not in sent
