"""The commands for calls that wait for approval, for stopping a reply, and for following a session."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import pytest

from memstore._admin import turns
from memstore.testing import Reply
from support.bridge import client_for
from support.commands import cli_fixture  # noqa: F401
from support.messages import call, chat, dump
from support.waiting import wait_until

CALLS, STATE, MESSAGES = (f"memstore:{{s}}:{name}" for name in ("calls", "state", "messages"))


class Shop:
    def __init__(self, session, model):
        self.session, self.model, self.paid, self.meanwhile = session, model, [], lambda: None

        @anthropic.beta_tool
        def refund(to: str) -> str:
            """Pay back."""
            self.paid.append(to)
            return "Paid."

        @anthropic.beta_tool
        def look() -> str:
            """Look."""
            self.meanwhile()
            return "A parcel."

        self.tools = [refund, look]

    def run(self, *prompt, **options):
        client = client_for(self.session, self.model)
        return self.session.run(
            client, *prompt, tools=self.tools, needs_approval=["refund"], model="m", max_tokens=999, **options
        )

    def ask(self, *people, also=()):
        self.model.script([*(call(f"c{n}", "refund", to=to) for n, to in enumerate(people)), *also])
        assert self.run("Refund them.").stop_reason == "pending"
        return [each["id"] for each in self.session.pending_calls()]


@pytest.fixture
def shop(sync_store, model):
    yield Shop(sync_store.session("s"), model)
    assert model.refusals == []


def findings(cli):
    return [line for line in cli("doctor", "s", "--json").lines if line["session"] and line["level"] != "ok"]


def test_decisions_take_effect_when_a_process_carries_on(cli, shop, model):
    ada, bob = shop.ask("Ada", "Bob")
    listed = cli("pending", "s", "--json").lines
    assert [(each["id"], each["name"], each["input"], each["seq"]) for each in listed] == [
        (ada, "refund", {"to": "Ada"}, 1),
        (bob, "refund", {"to": "Bob"}, 1),
    ]
    assert "2 waiting for approval: refund (#1), refund (#1)" in cli("status", "s").out

    said = cli("approve", "s", ada).out
    assert '"to": "Ada"' in said and "until a process carries on" in said and "decided: 1 call" in said
    assert "1 waiting, 1 decided" in cli("top").out
    marks = "[refund: approved, not yet run]  [refund: waiting for approval]"
    assert marks in cli("show", "s").out and marks in cli("tail", "s").out
    assert [each["stage"] for each in cli("tail", "s", "-n", 1, "--json").json["held"]] == [
        "approved",
        "waiting",
    ]
    assert cli("report", "s", "-o", "r.html").code == 0
    assert "refund: waiting for approval" in Path("r.html").read_text()

    denied = cli("deny", "s", bob, "Too late.", "--json").json
    assert (denied["decision"], denied["changed"], denied["pending"]) == ("denied", True, 0)
    nothing = cli("pending", "s")
    assert nothing.out == "" and "1 approved, not yet run" in nothing.err
    assert "1 denied, model not yet told" in cli("status", "s").out
    assert (shop.paid, findings(cli)) == ([], [])

    shop.run()
    assert shop.paid == ["Ada"] and "Too late." in dump(model.requests[-1])
    assert "approved already" in cli("approve", "s", ada).out
    assert "CALLS" not in cli("top").out and "[refund:" not in cli("show", "s").out
    assert (cli("status", "s", "--json").json["held"], findings(cli)) == ([], [])


def test_a_decision_that_cannot_be_made_changes_nothing(cli, shop):
    ada, bob = shop.ask("Ada", "Bob")
    shop.session.deny(ada)
    cli("approve", "s", ada).refused(1, "already been denied")
    cli("approve", "s", "c1").refused(2, "`memstore pending s`")
    cli("deny", "s", bob, "x" * 5000).refused(2, "the reason")
    assert [each["id"] for each in shop.session.pending_calls()] == [bob]


def test_a_call_is_shown_whole_and_hides_nothing(cli, shop):
    hidden = "\x1b\r\x7f\x85\u202e\u200b\u200d\xa0\xad\u2028\u3164\ufe0f\U000e0041\U000e0100"
    to = f'p\u0430y{hidden}"\nПривет, café {"x" * 20_000} end'
    (id,) = shop.ask(to)
    assert cli("pending", "s", "--json").json["input"] == {"to": to}
    for ran in (cli("pending", "s"), cli("approve", "s", id)):
        assert not set(ran.out) & set(hidden) and "p\\u0430y" in ran.out and "Привет, café" in ran.out
        assert json.loads(re.search(r"refund (\{.*\})", ran.out, re.DOTALL)[1]) == {"to": to}


def test_a_turn_does_not_wait_for_a_held_call(cli, shop, monkeypatch):
    monkeypatch.setattr(turns, "HUNG_AFTER", 0)
    seen = []
    shop.meanwhile = lambda: seen.extend(findings(cli))
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command runs in the tool's thread.
    shop.ask("Ada", also=[call("d", "look")])
    assert [finding["message"].partition("waits for ")[2] for finding in seen] == ["look (#1)"]
    assert findings(cli) == []


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (["DEL", CALLS], "calls"),
        (["HSET", CALLS, "x", "garbled"], "calls"),
        (["HSET", CALLS, "x", "0 0 approved "], "calls"),
        (["HINCRBY", STATE, "pending", 2], "calls"),
        (["RPUSH", "memstore:{s}:live", "text"], "leases"),
    ],
    ids=str,
)
def test_damage_to_calls_and_live_text_is_found_and_mended(cli, shop, db, damage, check):
    shop.ask("Ada")
    db.execute_command(*damage)
    (finding,) = findings(cli)
    assert finding["check"] == check
    assert cli(*shlex.split(re.search("`memstore (.*?)`", finding["fix"])[1]), "--yes").code == 0
    assert findings(cli) == [] and len(shop.session.pending_calls()) == shop.session.status().pending


@pytest.mark.parametrize("field", [{"held": ["other"]}, {"live": "?"}, {"mails": "5 x:1"}], ids=str)
def test_a_wrong_field_of_a_row_is_found(cli, shop, db, field):
    shop.ask("Ada")
    db.lset(MESSAGES, 1, json.dumps(json.loads(db.lindex(MESSAGES, 1)) | field))
    (finding,) = findings(cli)
    assert finding["message"] == f"message 1 has a wrong {next(iter(field))} field"


def test_a_reply_is_interrupted_and_marked(cli, shop, model, db):
    model.script(Reply("and on it goes. " * 2000, chunk_delay=0.05))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(shop.run, "A story.", live=True)
        wait_until(lambda: db.exists("memstore:{s}:live"), "the reply to start")
        found, asked = findings(cli), cli("interrupt", "s", "--json").json
        assert (found, asked) == ([], {"id": "s", "asked": True})
        assert running.result().stop_reason == "interrupted"
    assert "assistant  [interrupted]" in cli("tail", "s", "-n", 1).out
    assert cli("report", "s", "-o", "r.html").code == 0 and ">interrupted<" in Path("r.html").read_text()
    assert "the turn is free" in cli("interrupt", "s").out


def test_tail_tells_all_that_happens(cli, shop, processes):
    session = shop.session
    session.append(*chat(30))
    tail = processes.command("tail", "-f", "s", "-n", 1, "--json").wait_for('"seq":59')
    (summary,) = session.compact("extractive").summaries
    tail.wait_for('"event":"summary"')
    (id,) = shop.ask("Ada")
    tail.wait_for('"event":"pending"')
    session.rewind(50)
    tail.wait_for('"calls":[]')
    session.redact(3)
    tail.wait_for('"event":"redacted"')
    session.delete()
    tail.finish(3)

    lines = [json.loads(line) for line in tail.output.splitlines() if line.startswith("{")]
    assert [line["seq"] for line in lines if "seq" in line] == [59, 60, 61]
    first, *changes = (line for line in lines if "event" in line)
    assert first["summary"]["text"] == summary.text
    assert changes == [
        {"event": "pending", "calls": [call(id, "refund", to="Ada")]},
        {"event": "retracted", "start": 59, "end": 62},
        {"event": "pending", "calls": []},
        {"event": "redacted", "start": 3, "end": 4},
    ]
