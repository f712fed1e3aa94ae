"""The commands that set a session's policy, pins, summary and title, and that end its turn."""

import shlex
from pathlib import Path

import pytest

from memstore import Policy, TurnLost
from memstore._admin import turns
from support.commands import MEMSTORE, OnTerminal, cli_fixture, everything_stored  # noqa: F401
from support.messages import assistant, call, chat


@pytest.fixture
def talk(sync_store):
    sync_store.session("s", policy=Policy(context_tokens=4000, ttl=600)).append(*chat(30))
    return sync_store.session("s")


def test_policy_changes_only_the_fields_that_are_named(cli, talk):
    shown = cli("policy", "s", "context_tokens=9000", "dry-run=True", "cooldown=1.5", "--json").json
    assert (
        talk.status().policy
        == Policy(context_tokens=9000, ttl=600, dry_run=True, cooldown=1.5)
        == Policy(**shown)
    )
    assert "compact_at_tokens 5400 follows context_tokens" in " ".join(cli("policy", "s").out.split())
    assert cli("policy", "s", "ttl=none", "--json").json["ttl"] is None
    assert cli("policy", "s", "--reset", "keep_recent=2").code == 0
    assert talk.status().policy == Policy(keep_recent=2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("keep_recent", "FIELD=VALUE"),
        ("keep_resent=2", "no field named 'keep_resent'"),
        ("context_tokens=8,000", "whole number"),
        ("context_tokens=none", "whole number"),
        ("ttl=", "seconds"),
        ("ttl=nan", "seconds"),
        ("enabled=maybe", "True or False"),
        ("compact_at_tokens=4001", "4,001"),
    ],
)
def test_a_bad_field_changes_none(cli, talk, db, change, words):
    before = everything_stored(db)
    cli("policy", "s", "cooldown=5", change).refused(2, words)
    assert everything_stored(db) == before


def test_pins_are_set_listed_and_removed(cli, talk):
    assert cli("pin", "s", "rule", "Be brief.\nBe kind.").code == 0
    assert cli("pins", "s", "--json").lines == [{"name": "rule", "text": talk.pins()["rule"]}]
    assert cli("pins", "s").out == "rule\n    Be brief.\n    Be kind.\n"
    cli("pin", "s", "rule", " ").refused(2, "`unpin`")
    assert [cli("unpin", "s", "rule", "--json").json["removed"] for _ in range(2)] == [True, False]
    assert talk.pins() == {} and "no pins" in cli("pins", "s").err


@pytest.fixture
def summarised(talk):
    assert talk.compact(lambda request: "Crates were moved.")
    return talk


def test_a_summary_is_shown_and_replaced(cli, summarised):
    assert cli("summary", "s").out == "Crates were moved.\n"
    Path("saved.md").write_bytes("\ufeffЯщики:\r\n- в Осло\r\n".encode())
    for given, stdin, text in (
        (["--set", "Crates are in Oslo."], "", "Crates are in Oslo."),
        (["--file", "saved.md"], "", "Ящики:\n- в Осло"),
        (["--file", "-"], "From a pipe.\n", "From a pipe."),
    ):
        assert cli("summary", "s", *given, "--json", stdin=stdin).json["text"] == text
        assert summarised.summaries()[-1].text == text
    assert (
        cli("summary", "s", "--rebuild", "--summarizer", "extractive", "--json").json["outcome"]
        == "compacted"
    )
    assert cli("summary", "s", "--json").json["model"] == "extractive"


def test_a_summarys_identifiers_are_shown_and_cleared(cli, summarised):
    summarised.set_summary("Crates were moved.", identifiers=["ORD-4417"])
    shown = cli("summary", "s")
    assert shown.out == "Crates were moved.\n" and "ORD-4417" in shown.err
    assert cli("summary", "s", "--set", "Sold.", "--json").json["identifiers"] == ["ORD-4417"]
    assert cli("summary", "s", "--clear-identifiers").code == 0
    assert (summarised.summaries()[-1].text, summarised.summaries()[-1].identifiers) == ("Sold.", ())


def test_a_summary_stays_if_its_replacement_cannot_be_used(cli, summarised, sync_store, db):
    sync_store.session("new").append("Hi.")
    Path("wide.md").write_text("Crates.", "utf-16-le")
    Path("old.md").write_text("Café.", "latin-1")
    before = everything_stored(db)
    for arguments, words in (
        (["s", "--file", "wide.md"], "UTF-8"),
        (["s", "--file", "old.md"], "UTF-8"),
        (["s", "--file", "missing.md"], "No such file"),
        (["s", "--file", "-"], "blank"),
        (["s", "--edit"], "no terminal"),
        (["s", "--set", "x", "--rebuild"], "only one"),
        (["s", "--clear-identifiers", "--rebuild"], "after it"),
        (["s", "--summarizer", "extractive"], "--rebuild"),
        (["new", "--set", "x"], "`memstore compact`"),
    ):
        cli("summary", *arguments).refused(2, words)
    assert everything_stored(db) == before


@pytest.mark.parametrize(
    ("meanwhile", "code", "text"),
    [
        ("true", 0, "Crates were sold."),
        ("false", 2, "Crates were moved."),
        (shlex.join([*MEMSTORE, "summary", "s", "--set", "Newer."]), 1, "Newer."),
    ],
    ids=["saved", "abandoned", "overtaken"],
)
def test_a_summary_is_edited_on_a_terminal(cli, summarised, monkeypatch, meanwhile, code, text):
    Path("editor.sh").write_text(f'edited=$(sed s/moved/sold/ "$1"); echo "$edited" > "$1"; {meanwhile}')
    monkeypatch.setenv("VISUAL", "sh editor.sh")
    with OnTerminal("summary", "s", "--edit") as terminal:
        assert terminal.finish() == code, terminal.screen
    assert summarised.summaries()[-1].text == text
    assert ("Crates were sold." in terminal.screen) == (code == 1)


def test_title_and_meta_are_set_one_at_a_time(cli, talk):
    assert cli("info", "s", "--meta", '{"plan": "gold"}').code == 0
    shown = cli("info", "s", "--title", "Crates", "--json").json
    assert (
        (shown["title"], shown["meta"])
        == (talk.info().title, talk.info().meta)
        == ("Crates", {"plan": "gold"})
    )
    cli("info", "s", "--title", "Other", "--meta", "{plan: gold}").refused(2, "not JSON")
    assert 'Title Crates Meta {"plan":"gold"}' in " ".join(cli("status", "s").out.split())


def test_a_hung_turn_is_shown_named_and_ended(cli, talk, monkeypatch):
    assert cli("end-turn", "s", "--json").json == {"id": "s", "ended": False}
    assert "TURN" not in cli("top").out
    with talk.turn("Ship them.") as turn:
        seq = turn.append(assistant(call("c1", "weigh"), call("c2", "ship")))
        turn.add_result("c1", "9 kg")
        held = cli("status", "s", "--json").json["turn"]
        assert held["open_calls"] == [{"seq": seq, "id": "c2", "name": "ship"}]
        assert (
            0
            <= held["quiet_seconds"]
            <= held["seconds"]
            <= cli("top", "--json").json["newest"][0]["turn_seconds"]
        )
        assert "TURN" in cli("top").out and f"waiting for ship (#{seq})" in cli("status", "s").out
        assert "looks hung" not in cli("doctor", "s").out + cli("status", "s").out

        monkeypatch.setattr(turns, "HUNG_AFTER", 0)
        for command in ("doctor", "status"):
            assert all(
                words in cli(command, "s").out for words in ("looks hung", "ship", "`memstore end-turn s`")
            )
        cli("end-turn", "s").refused(2, "--yes")
        assert cli("end-turn", "s", "--yes", "--json").json["ended"]
        assert "looks hung" not in cli("doctor", "s").out
        with pytest.raises(TurnLost):
            turn.add_result("c2", "Shipped.")
