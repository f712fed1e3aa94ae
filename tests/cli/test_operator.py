"""The commands that look at a session or change it."""

import json
import random
import threading
from pathlib import Path

import pytest

from memstore import MemStore, Policy
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.messages import assistant, call, chat, stored, thinking, user
from support.waiting import wait_until

ON_A_SESSION = [
    ["show"],
    ["tail", "-f"],
    ["context"],
    ["status"],
    ["search", "crates"],
    ["compact", "--summarizer", "extractive"],
    ["mail"],
    ["mail", "--send", "hi", "--to", "critic", "--new"],
    ["fork"],
    ["rewind", 0, "--yes"],
    ["redact", 0, "--yes"],
    ["delete", "--yes"],
    ["report"],
    ["pending"],
    ["approve", "c"],
    ["deny", "c"],
    ["interrupt"],
    ["policy", "keep_recent=2"],
    ["pin", "rule", "Be brief."],
    ["summary", "--set", "Crates."],
    ["info", "--title", "Crates"],
    ["end-turn", "--yes"],
    ["repair", "--yes"],
]


@pytest.fixture
def talk(sync_store):
    session = sync_store.session("support-7", policy=Policy(context_tokens=4000))
    session.append(*chat(30))
    return session


@pytest.mark.parametrize("command", ON_A_SESSION, ids=str)
def test_a_mistyped_id_is_an_error_and_creates_nothing(cli, talk, db, command):
    before = everything_stored(db)
    cli(command[0], "suport-7", *command[1:]).refused(3, "did you mean 'support-7'?")
    assert everything_stored(db) == before


def test_looking_changes_nothing(cli, talk, sync_store, db):
    sync_store.session(talk.id, agent="lead").mailbox.send("critic", "hello")
    before = everything_stored(db)
    for name, *rest in (["show"], ["tail"], ["context"], ["status"], ["search", "q3"], ["mail"], ["doctor"]):
        assert cli(name, talk.id, *rest).code == 0
    assert cli("sessions").code == cli("top").code == 0
    assert everything_stored(db) == before


def test_sessions_are_listed_newest_first_with_their_figures(cli, talk, sync_store):
    sync_store.session("later").append("hi")
    newest, older = cli("sessions", "--json").lines
    tokens = talk.status().tokens
    assert (newest["id"], newest["state"], newest["messages"]) == ("later", "ok", 1)
    assert (older["tokens"], older["fill"], older["state"]) == (tokens, tokens / 4000, "due")
    row = cli("sessions").out.splitlines()[2].split()
    assert row[:6] == ["support-7", "60", "0", f"{tokens:,}", f"{tokens / 4000:.0%}", "due"]


def test_sessions_says_when_there_are_none_or_more(cli, sync_store):
    assert "no sessions yet" in cli("sessions").err
    for number in range(230):
        sync_store.session(f"s{number}").append("hi")
    some = cli("sessions", "-n", 101, "--json")
    assert [line["id"] for line in some.lines] == [f"s{number}" for number in range(229, 128, -1)]
    assert "--all" in some.err
    assert cli("sessions", "-n", 230).err == ""
    assert len(cli("sessions", "--all").out.splitlines()) == 1 + 230


def test_a_damaged_session_is_listed_and_can_be_deleted(cli, talk, sync_store, db):
    sync_store.session("sound").append("hi")
    db.rpop("memstore:{support-7}:messages")
    assert [line["state"] for line in cli("sessions", "--json").lines] == ["ok", "unreadable"]
    assert "unreadable" in cli("sessions").out and "unreadable" in cli("top").out
    cli("show", talk.id).refused(1, "evicted, edited")
    assert cli("delete", talk.id, "--yes").code == 0
    assert db.keys("*support-7*") == []


def test_show_selects_messages(cli, talk):
    talk.rewind(58)
    assert [line["message"] for line in cli("show", talk.id, "--json").lines] == stored(talk)
    assert [line["seq"] for line in cli("show", talk.id, "--from", 5, "-n", 2, "--json").lines] == [5, 6]
    text = cli("show", talk.id, "--from", 57, "--retracted").out
    assert [line.endswith("[retracted]") for line in text.splitlines()[::2]] == [False, True, True]
    assert "no messages" in cli("show", talk.id, "--from", 99).err


def test_show_gives_summaries_calls_and_who_spoke(cli, talk, sync_store):
    assert "no summaries" in cli("show", talk.id, "--summaries").err
    (summary,) = talk.compact("extractive").summaries
    assert cli("show", talk.id, "--summaries", "--json").json["text"] == summary.text
    assert cli("show", talk.id, "--summaries").out.startswith(f"#0 to #{summary.end - 1} ")
    sync_store.session(talk.id, agent="critic").append(assistant(thinking(), call("c1", city="Oslo")))
    heading, *body = cli("tail", talk.id, "-n", 1).out.splitlines()
    assert heading.endswith("assistant (critic)")
    assert body == ["    [thinking]", '    [call look] {"city":"Oslo"}']


def test_tail_finds_the_last_messages_among_any_rewinds(cli, sync_store):
    dice, session = random.Random(0), sync_store.session("s")
    for _ in range(20):
        last = session.append(*["words"] * dice.choice([1, 2, 9]))
        if dice.random() < 0.5:
            session.rewind(max(0, last - dice.randrange(4)))
    live = [entry.seq for entry in session.history()]
    for limit in (1, 2, 5, 11, len(live) - 1, len(live) + 1):
        assert [line["seq"] for line in cli("tail", "s", "-n", limit, "--json").lines] == live[-limit:]


def test_tail_counts_only_live_messages(cli, talk):
    talk.rewind(10)
    talk.append("after")
    assert [line["seq"] for line in cli("tail", talk.id, "-n", 3, "--json").lines] == [8, 9, 60]
    assert len(cli("tail", talk.id, "-n", 1000, "--json").lines) == 11
    assert cli("tail", talk.id, "-n", 0) == (0, "", "")


def test_context_is_what_an_agent_would_send(cli, talk, sync_store):
    talk.append(assistant(call("c1")), user("Well?"))
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    Path("tools.json").write_text(json.dumps(tools), encoding="utf-8-sig")
    expected = sync_store.session(talk.id, agent="critic").context(system="Be brief.", tools=tools)
    options = ["--agent", "critic", "--system", "Be brief.", "--tools", "tools.json"]
    got = cli("context", talk.id, *options, "--json").json
    assert (got["request"], got["tokens"]) == (dict(expected), expected.tokens)
    assert [(repair["seq"], repair["kind"]) for repair in got["repairs"]] == [(60, "missing_result")]
    text = cli("context", talk.id, *options).out
    assert text.startswith("tools\n    look\nsystem\n    Be brief.\nuser\n") and "#60 missing_result" in text
    Path("tools.json").write_text("{")
    cli("context", talk.id, "--tools", "tools.json").refused(2, "list of tools")


def test_status_says_why_and_who(cli, talk):
    talk.pin("rule", "No refunds.")
    assert "waiting for a worker" in cli("status", talk.id).out
    with talk.turn("Hello"):
        figures, text = cli("status", talk.id, "--json").json, cli("status", talk.id).out
    assert (figures["messages"], figures["pins"]) == (61, {"rule": "No refunds."})
    assert f"held by {figures['turn_holder']}" in text and "No refunds." in text


def test_search_takes_several_words(cli, talk):
    seq = talk.append("The parcel went to Reykjavik.")
    assert cli("search", talk.id, "parcel", "Reykjavik", "-n", 1, "--json").json["seq"] == seq
    assert cli("search", talk.id, "Reykjavik", "-n", 1).out.endswith("\n    The parcel went to Reykjavik.\n")
    assert cli("search", talk.id, "zeppelin") == (0, "", "No message matches.\n")


def test_compact_and_its_dry_run(cli, talk):
    assert cli("compact", talk.id, "--dry-run").out.startswith("Dry run: would compact 54 messages")
    cli("compact", talk.id).refused(2, "--summarizer extractive")
    assert talk.summaries() == [] and talk.status().lock_holder is None
    done = cli("compact", talk.id, "--summarizer", "extractive", "--json")
    assert (done.code, done.json["outcome"], talk.status().summarized) == (0, "compacted", 54)
    assert cli("compact", talk.id, "--summarizer", "extractive").out.startswith("Nothing to do")


def test_a_failed_compaction_has_its_own_exit_code(cli, talk, processes):
    Path("mine.py").write_text("def summarise(request):\n    raise OSError('no route')\n")
    output = processes.command("compact", talk.id, "--summarizer", "mine:summarise").finish(6)
    assert output.count("\n") == 1 and "no route" in output
    assert "no route" in cli("status", talk.id).out
    assert cli("sessions", "--json").json["state"] == "failed"


def test_a_busy_compaction_has_its_own_exit_code(cli, talk):
    release = threading.Event()
    other = threading.Thread(target=talk.compact, args=[lambda request: release.wait(60) and "Crates."])
    other.start()
    try:
        wait_until(lambda: talk.status().lock_holder, "the lock")
        cli("compact", talk.id, "--summarizer", "extractive").refused(5, "is compacting it")
        assert cli("sessions", "--json").json["state"] == "compacting"
    finally:
        release.set()
        other.join()


def test_fork_prints_the_new_id(cli, talk, sync_store):
    assert stored(sync_store.resume(cli("fork", talk.id).out.strip())) == stored(talk)
    assert cli("fork", talk.id, "copy", "--at", 4, "--json").json == {
        "id": "copy",
        "source": talk.id,
        "messages": 4,
    }
    cli("fork", talk.id, "copy").refused(1, "already exists")
    cli("fork", talk.id, "--at", 61).refused(2, "60 messages")


@pytest.mark.parametrize("command", [["rewind", 3], ["redact", 3], ["delete"]], ids=str)
def test_erasing_is_refused_without_a_terminal_or_yes(cli, talk, db, command):
    before = everything_stored(db)
    cli(command[0], talk.id, *command[1:]).refused(2, "--yes")
    assert everything_stored(db) == before


def test_rewind_redact_and_delete(cli, talk, sync_store, db):
    assert cli("rewind", talk.id, 4, "--yes", "--json").json["retracted"] == 56
    assert cli("redact", talk.id, 1, "-y").code == 0
    assert [message["content"][:3] for message in stored(talk)] == ["q0:", "[re", "q1:", "a1:"]
    for name in ("rewind", "redact"):
        cli(name, talk.id, 60, "--yes").refused(2, "60 messages")
    sync_store.session("other").append("hi")
    cli("delete", "other", "nowhere", "--yes").refused(3, "nowhere")
    erased = cli("delete", "other", talk.id, "other", "--yes", "--json").lines
    assert [line["id"] for line in erased] == ["other", talk.id]
    assert db.keys() == []


def test_mail_shows_what_waits_what_is_taken_and_what_is_dead(cli, url):
    with MemStore(url, mail_tries=1, mail_ttl=0.05) as store:
        lead, critic = (store.session("s", agent=name).mailbox for name in ("lead", "critic"))
        lead.send("critic", "poison")
        wait_until(lambda: critic.receive() == [] and critic.dead_letters(), "a dead letter")
        lead.send("critic", {"task": 1})
        critic.receive()
        for number in range(45):
            lead.send("writer", f"draft {number}")
        lead.broadcast("stop", kind="shutdown")
    assert [(line["state"], line["to"], line["body"]) for line in cli("mail", "s", "--json").lines] == [
        ("taken", "critic", {"task": 1}),
        *(("waiting", "writer", f"draft {number}") for number in range(45)),
        ("shutdown", "", "stop"),
        ("dead", "critic", "poison"),
    ]
    table = [line.split(maxsplit=3) for line in cli("mail", "s").out.splitlines()[1:4]]
    assert table == [
        ["critic", "0", "1"],
        ["lead", "0", "0"],
        ["writer", "45", "0", "has never read its mail"],
    ]
    assert cli("mail", "s", "--dead", "--json").json["body"] == "poison"
    assert [line["state"] for line in cli("mail", "s", "--to", "lead", "--json").lines] == ["shutdown"]
    assert "46 unacknowledged, 1 dead letter" in cli("status", "s").out


def test_mail_is_sent_without_the_operator_joining_the_team(cli, talk, sync_store):
    cli("mail", talk.id, "--send", "hi", "--all").refused(2, "no other agent")
    lead, critic = (sync_store.session(talk.id, agent=name).mailbox for name in ("lead", "critic"))
    assert lead.receive() == critic.receive() == []
    cli("mail", talk.id, "--send", "hi", "--to", "critc").refused(2, "'critic', 'lead'")
    cli("mail", talk.id, "--send", "hi").refused(2, "--to AGENT or --all")
    cli("mail", talk.id, "--all").refused(2, "--send")
    sent = cli("mail", talk.id, "--send", "Привет", "--all", "--json").json
    assert cli("mail", talk.id, "--send", "more", "--to", "critic", "--from", "lead").code == 0
    assert [(mail.id, mail.sender, mail.body) for mail in lead.receive()] == [
        (sent["id"], "operator", "Привет")
    ]
    assert [mail.sender for mail in critic.receive()] == ["operator", "lead"]
    assert lead.agents() == ["critic", "lead"]
    assert cli("mail", talk.id, "--send", "hi", "--to", "writer", "--new").code == 0
    assert lead.agents() == ["critic", "lead", "writer"]


def test_search_says_which_hits_are_only_neighbours(cli, sync_store):
    sync_store.session("s").append("Which island?", {"role": "assistant", "content": "Zanzibar."})
    assert [hit["matches"] for hit in cli("search", "s", "island", "--json").lines] == [True, False]
    match, _, neighbour, _ = cli("search", "s", "island").out.splitlines()
    assert match.endswith("  user") and neighbour.endswith("  assistant  [near a match]")


def test_a_mistyped_summariser_is_refused_with_nothing_to_compact(cli, sync_store):
    sync_store.session("s").append("hi")
    cli("compact", "s", "--summarizer", "extractiv").refused(2, "no summariser named 'extractiv'")
