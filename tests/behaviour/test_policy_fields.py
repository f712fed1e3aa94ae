"""Fields of a policy as keywords, which change only what they name."""

import pytest

from memstore import InvalidArgument, Policy
from support.messages import chat


def policy_of(store):
    return store.session("s").status().policy


def test_fields_lie_over_the_stores_policy_and_then_over_the_stored_one(make_store):
    store = make_store(keep_recent=2, ttl=600)
    store.session("s", context_tokens=8000).append("One")
    assert policy_of(store) == Policy(keep_recent=2, ttl=600, context_tokens=8000, compact_at_tokens=4800)
    make_store().session("s", cooldown=5).append("Two")
    assert policy_of(store) == Policy(keep_recent=2, ttl=600, context_tokens=8000, cooldown=5)


def test_fields_govern_a_handle_that_has_not_written(store):
    store.session("s").append(*chat(40))
    assert store.session("s", context_tokens=1000).context().tokens <= 1000
    assert (
        store.resume("s", max_messages=5).context().messages
        == store.latest(max_messages=5).context().messages
    )
    assert policy_of(store) == Policy() and store.session("s").context().omitted == 0


def test_a_derived_threshold_follows_the_budget_and_a_chosen_one_stays(store, session):
    session.configure(context_tokens=10_000)
    session.configure(context_tokens=20_000)
    assert policy_of(store).compact_at_tokens == 12_000
    session.configure(compact_at_tokens=5000)
    store.session("s", context_tokens=30_000).append("Hello")
    assert policy_of(store) == Policy(context_tokens=30_000, compact_at_tokens=5000)
    session.configure(compact_at_tokens=None)
    assert policy_of(store).compact_at_tokens == 18_000


def test_configure_acts_at_once_for_every_handle(store, db):
    writer, reader = store.session("s", context_tokens=40_000), store.session("s")
    writer.append(*chat(40))
    assert reader.context().omitted == 0 and db.zscore("memstore:due", "s") is None
    writer.configure(context_tokens=1000, ttl=100)
    writer.append("More")
    assert reader.context().tokens <= 1000 and writer.context().tokens <= 1000
    assert db.zscore("memstore:due", "s") and 0 < db.ttl("memstore:{s}:messages") <= 101
    reader.configure(ttl=None)
    assert db.ttl("memstore:{s}:messages") == -1 and policy_of(store) == Policy(context_tokens=1000)


def test_a_whole_policy_still_replaces_the_stored_one(store):
    store.session("s", keep_recent=1).append("One")
    store.session("s", policy=Policy(cooldown=1), context_tokens=9000).append("Two")
    assert policy_of(store) == Policy(cooldown=1, context_tokens=9000)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"contxt_tokens": 1}, "no field named 'contxt_tokens'"),
        ({"ttl": "1h"}, "ttl must be"),
        ({"context_tokens": 4000}, "above context_tokens"),
    ],
)
def test_bad_fields_change_nothing(store, session, fields, words):
    session.configure(compact_at_tokens=5000)
    with pytest.raises(InvalidArgument, match=words):
        session.configure(**fields)
    with pytest.raises(InvalidArgument, match=words):
        store.session("s", **fields).append("Hello")
    assert policy_of(store) == Policy(compact_at_tokens=5000) and session.status().messages == 0


def test_a_session_that_comes_back_has_what_its_handle_configured(store):
    session = store.session("s", ttl=3600)
    session.append("Hello")
    session.configure(ttl=900, keep_recent=2)
    session.delete()
    session.append("Hello again")
    assert (session.status().policy.ttl, session.status().policy.keep_recent) == (900, 2)


@pytest.mark.parametrize(
    ("own", "changed"),
    [
        ({"context_tokens": 8000}, {"context_tokens": 40_000, "compact_at_tokens": 30_000}),
        ({"compact_at_tokens": 20_000}, {"context_tokens": 8000, "compact_at_tokens": None}),
    ],
)
def test_an_operator_s_change_does_not_stop_a_handle_with_fields_of_its_own(store, own, changed):
    session = store.session("s", **own)
    session.append("Hello")
    store.session("s").configure(**changed)
    context = session.context()
    assert round(context.tokens / context.fill) == 8000
    assert session.fork().status().policy.compact_at_tokens == 4800


def test_a_chosen_threshold_stays_though_it_was_once_the_usual_share(store):
    session = store.session("s", context_tokens=20_000, compact_at_tokens=6000)
    session.append("Hello")
    session.configure(context_tokens=10_000)
    session.configure(context_tokens=100_000)
    assert session.status().policy.compact_at_tokens == 6000
    session.configure(compact_at_tokens=None)
    session.configure(context_tokens=10_000)
    session.configure(context_tokens=20_000)
    assert session.status().policy.compact_at_tokens == 12_000
