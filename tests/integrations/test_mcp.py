"""`memstore mcp` as a real process, through the real MCP client."""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from memstore.cli._mcp_tools import PART
from support.commands import everything_stored
from support.messages import chat

pytestmark = pytest.mark.anyio

LONG = "".join(f"{number} щ " for number in range(9000))


class Refused(Exception):
    pass


@asynccontextmanager
async def serving(url, *options, mode="auto"):
    env = {"MEMSTORE_REDIS_URL": url, "MEMSTORE_DATA_DIR": os.environ["MEMSTORE_DATA_DIR"]}
    server = StdioServerParameters(command=sys.executable, args=["-m", "memstore", "mcp", *options], env=env)
    async with Client(server, mode=mode) as client:

        async def ask(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            (part,) = result.content
            assert len(part.text) < PART + 1000
            if result.is_error:
                raise Refused(part.text)
            return json.loads(part.text)

        ask.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        yield ask


async def pages(ask, tool, position="offset", **arguments):
    found = [await ask(tool, **arguments, **{position: 0})]
    while f"next_{position}" in found[-1]:
        found.append(await ask(tool, **arguments, **{position: found[-1][f"next_{position}"]}))
    return found


def everything_in(db):
    """But for a search index, which a search makes if no worker has."""
    return {key: value for key, value in everything_stored(db).items() if not key.endswith(":search")}


async def test_reading_reaches_everything_in_bounded_parts_and_changes_nothing(url, db, sync_store):
    for number in range(7):
        sync_store.session(f"other {{{number}}}").append("Hi.")
    session = sync_store.session("s", agent="lead")
    session.append(*chat(40, filler=30), LONG, "Order A-17 is in Leeds.", "Undone.", "Undone too.")
    session.rewind(82)
    assert session.compact("extractive")
    mail_ids = [session.mailbox.send("critic", body) for body in (LONG, *({"n": n} for n in range(11)))]
    before = everything_in(db)

    async with serving(url) as ask:
        assert all(tool.annotations.read_only_hint and tool.description for tool in ask.tools.values())
        listed = [s["id"] for page in await pages(ask, "list_sessions", limit=3) for s in page["sessions"]]
        assert listed == [session.id for session in sync_store.sessions()]

        read = await pages(ask, "read_session", "start", session="s", limit=50)
        assert [m["seq"] for page in read for m in page["messages"]] == list(range(82))
        newest = (await ask("read_session", session="s", limit=2))["messages"]
        assert [(m["seq"], m.get("length")) for m in newest] == [(80, len(LONG)), (81, None)]
        assert "".join(p["text"] for p in await pages(ask, "read_message", session="s", seq=80)) == LONG
        assert (await ask("read_summary", session="s"))["text"] == session.summaries()[-1].text
        assert (await ask("search_session", session="s", query="A-17"))["hits"][0]["seq"] == 81
        assert 1 < len((await ask("search_session", session="s", query="crates", limit=50))["hits"]) <= 50

        boxes = (await ask("list_mailboxes", session="s"))["mailboxes"]
        assert [(box["agent"], box["waiting"]) for box in boxes] == [("critic", 12), ("lead", 0)]
        peeked = await pages(ask, "peek_mail", session="s", agent="critic")
        assert [mail["id"] for page in peeked for mail in page["mail"]] == mail_ids
        parts = await pages(ask, "read_mail", session="s", agent="critic", id=mail_ids[0])
        assert "".join(part["text"] for part in parts) == LONG
        assert await ask("peek_mail", session="s", agent="nobody") == {"mail": []}

        for words, tool, arguments in (
            ("no session 'missing'", "read_session", {"session": "missing"}),
            ("no session 'missing'", "peek_mail", {"session": "missing", "agent": "a"}),
            ("blank", "read_summary", {"session": " "}),
            ("undone", "read_message", {"session": "s", "seq": 82}),
            ("no message 999", "read_message", {"session": "s", "seq": 999}),
            ("less than or equal to 50", "read_session", {"session": "s", "limit": 10**6}),
            ("no such mail", "read_mail", {"session": "s", "agent": "critic", "id": "1-1"}),
            ("send_mail", "send_mail", {"session": "s", "to": "critic", "text": "Hi."}),
        ):
            with pytest.raises(Refused, match=words):
                await ask(tool, **arguments)
    assert everything_in(db) == before


async def test_mail_as_an_agent_in_chosen_sessions(url, sync_store):
    lead = sync_store.session("s", agent="lead").mailbox
    asked = lead.send("critic", "Review this.")
    sync_store.session("private").append("Secret.")
    options = ("--mail-as", "critic", "--session", "s", "--session", "new")
    async with serving(url, *options, mode="legacy") as ask:
        assert [session["id"] for session in (await ask("list_sessions"))["sessions"]] == ["s"]
        (mail,) = (await ask("receive_mail", session="s"))["mail"]
        assert (mail["id"], mail["from"], mail["text"]) == (asked, "lead", "Review this.")
        for _ in range(2):
            await ask("send_mail", session="s", to="lead", text='{"ok": true}', reply_to=asked, key="once")
        await ask("send_mail", session="s", to=None, text="null")
        await ask("ack_mail", session="s", ids=[asked])
        assert await ask("peek_mail", session="s", agent="critic") == {"mail": []}
        assert await ask("receive_mail", session="s", wait=0.05) == {"mail": []}
        for hidden in ("private", "new"):
            for tool in ("read_session", "receive_mail"):
                with pytest.raises(Refused, match="no session"):
                    await ask(tool, session=hidden)
    assert [(m.sender, m.body, m.reply_to) for m in lead.receive()] == [
        ("critic", '{"ok": true}', asked),
        ("critic", "null", None),
    ]
    assert not sync_store.session("new").status().exists


@pytest.mark.parametrize("chosen", [[], ["--session=ours", "--session=theirs"]], ids=["all", "chosen"])
async def test_to_an_owner_another_session_is_like_one_that_does_not_exist(url, db, sync_store, chosen):
    for id, source in (
        ("ours", sync_store.owner("ada")),
        ("theirs", sync_store.owner("bob")),
        ("free", sync_store),
    ):
        source.session(id).append("Order A-17 is in Leeds.")
        mail_id = source.session(id, agent="lead").mailbox.send("critic", "Review this.")
    values = {
        "seq": 0,
        "query": "A-17",
        "agent": "critic",
        "id": mail_id,
        "ids": [mail_id],
        "to": "lead",
        "text": "Hi.",
    }
    before = everything_in(db)
    async with serving(url, "--owner", "ada", "--mail-as", "critic", *chosen) as ask:
        assert [session["id"] for session in (await ask("list_sessions"))["sessions"]] == ["ours"]
        for name in ask.tools.keys() - {"list_sessions", "search_sessions"}:
            needed = {
                key: values[key] for key in ask.tools[name].input_schema["required"] if key != "session"
            }
            said = set()
            for id in ("theirs", "free", "missing"):
                with pytest.raises(Refused, match="no session") as refused:
                    await ask(name, session=id, **needed)
                said.add(str(refused.value).replace(id, "ID"))
            assert len(said) == 1
        assert everything_in(db) == before
        if chosen:
            assert "search_sessions" not in ask.tools
        else:
            assert [hit["session"] for hit in (await ask("search_sessions", query="A-17"))["hits"]] == [
                "ours"
            ]
        assert (await ask("search_session", session="ours", query="A-17"))["hits"][0]["seq"] == 0
        assert (await ask("receive_mail", session="ours"))["mail"][0]["text"] == "Review this."


def test_the_example(processes, sync_store):
    sync_store.session("s").append("Where is order A-17?")
    example = Path(__file__).parents[2] / "examples" / "mcp_search.py"
    assert processes.python(example, "A-17").finish() == "'s' 0: 'Where is order A-17?'\n"
