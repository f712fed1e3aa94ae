"""The commands that set a session's policy, pins, summary and title, and that end its turn."""

import pytest

from memstore import Policy
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.messages import chat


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
