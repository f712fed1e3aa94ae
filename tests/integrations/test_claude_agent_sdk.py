"""The Claude Agent SDK's session store: its own suite, what that leaves out, and its real CLI."""

import asyncio
import io
import itertools
import os
import socket
import uuid
from pathlib import Path

import pytest
from claude_agent_sdk import project_key_for_directory
from claude_agent_sdk.testing import run_session_store_conformance

from memstore import AsyncMemStore, InvalidArgument, InvalidMessage
from memstore.integrations.claude_agent_sdk import SessionStore
from memstore.testing import StandIn
from support.messages import FILLER, dump

pytestmark = pytest.mark.anyio

KEY = {"project_key": "shop", "session_id": "s"}
SUB = KEY | {"subpath": "subagents/agent-1"}


def line(name, text="Hello.", **fields):
    return {"type": "user", "uuid": name, "message": {"role": "user", "content": text}, **fields}


@pytest.fixture
def transcripts(async_store):
    return SessionStore(async_store)


async def test_the_sdks_conformance_suite(async_store, db):
    def empty_store():
        db.flushall()
        return SessionStore(async_store)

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


@pytest.mark.long
async def test_the_example_resumes_the_real_cli_where_it_has_no_files(transcripts, processes, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "claude_agent_resume.py"
    with StandIn(lambda request: "Noted.", system_messages=True) as model, socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))  # A proxy that refuses, so that only the stand-in can be reached.
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        env = {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        env |= {name.lower(): value for name, value in env.items()}
        env |= model.env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1, "DISABLE_AUTOUPDATER": 1}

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
        assert model.refusals == []
