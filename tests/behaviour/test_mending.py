"""Correcting a summary, making all of them again, and ending a turn that hangs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from memstore import Conflict, InvalidArgument, SessionNotFound, SummaryError, TurnLost
from memstore._admin.check_session import check_session
from support.messages import FILLER, assert_tiled, assistant, chat, dump, stored
from support.waiting import wait_until


@pytest.fixture
def summarised(sync_store):
    session = sync_store.session("s", context_tokens=8000, chunk_tokens=1000, max_retries=1)
    session.append("Order PX-4471 is late.", *chat(40)[1:])
    session.compact(lambda request: "Wrong.")
    assert len(session.summaries()) > 2 and "Wrong." in dump(session.context())
    return session


def is_sound(store):
    return store._driver.run(check_session(store.session("s")._handle)) == []


def test_a_corrected_summary_is_what_contexts_and_later_summaries_use(store, sync_store, summarised):
    old, seen = summarised.summaries()[-1], []
    new = store.session("s").set_summary(" Right. ")
    assert (new.text, new.end, new.identifiers) == (
        "Right.",
        old.end,
        old.identifiers,
    ) and new == summarised.summaries()[-1]
    assert "Right." in dump(summarised.context()) and "Wrong." not in dump(summarised.context())
    summarised.append(*chat(10))
    summarised.compact(lambda request: seen.append(request.previous) or "Next.")
    assert seen[0] == "Right." and is_sound(sync_store)


def test_a_summary_on_its_way_from_the_old_text_is_made_again(summarised):
    def summarize(request):
        if request.previous == "Wrong.":
            summarised.set_summary("Right.")
        return f"{request.previous} More."

    summarised.append(*chat(6))
    summarised.compact(summarize)
    assert summarised.summaries()[-1].text == "Right. More."


def test_what_cannot_be_a_summary_is_refused(sync_store, summarised):
    for words, problem in ((" ", "blank"), (None, "blank"), (FILLER * 500, "max_summary_tokens")):
        with pytest.raises(InvalidArgument, match=problem):
            summarised.set_summary(words)
    with pytest.raises(Conflict, match="read it again"):
        summarised.set_summary("Right.", replacing=replace(summarised.summaries()[-1], text="As it was."))
    with pytest.raises(SessionNotFound):
        sync_store.session("new").set_summary("Right.")
    sync_store.session("new").append("Hello")
    with pytest.raises(InvalidArgument, match="no summary"):
        sync_store.session("new").set_summary("Right.")


def test_the_old_summary_serves_until_the_rebuilt_one_is_whole(store, sync_store, summarised, db):
    summarised.configure(ttl=600)
    summarised.rewind(4, before=6)
    summarised.compact(lambda request: "Wrong.")
    asked = []

    def summarize(request):
        asked.append((request.previous, request.entries[0].seq, "Wrong." in dump(summarised.context())))
        summarised.append("Meanwhile.")
        return f"Right {len(asked)}."

    outcome = store.session("s").compact(summarize, rebuild=True)
    assert asked[0] == ("", 0, True) and asked[-1][::2] == (f"Right {len(asked) - 1}.", True)
    assert list(outcome.summaries) == summarised.summaries() and outcome.outcome == "compacted"
    assert_tiled(summarised.summaries())
    assert f"Right {len(asked)}." in dump(summarised.context()) and "Wrong." not in dump(
        summarised.summaries()[0].text
    )
    assert is_sound(sync_store) and db.ttl("memstore:{s}:summaries") > 0
    assert list(db.scan_iter("*staging:*")) == []


def test_a_correction_can_take_identifiers_away(summarised):
    summarised.set_summary("Right.", replacing=summarised.summaries()[-1], identifiers=["PX-1"])
    assert "PX-1" in (shown := dump(summarised.context().messages[1])) and "PX-4471" not in shown


def test_a_correction_cancels_a_rebuild(summarised):
    outcome = summarised.compact(lambda request: summarised.set_summary("Right.") and "Other.", rebuild=True)
    assert (outcome.outcome, summarised.summaries()[-1].text) == ("cancelled", "Right.")


def test_a_rebuild_never_ends_in_the_middle(summarised):
    summarised.configure(max_summary_tokens=4000)
    before = summarised.summaries()
    outcome = summarised.compact(lambda request: FILLER * (100 if request.previous else 1), rebuild=True)
    assert (outcome.outcome, summarised.summaries()) == ("failed", before)


def test_a_rebuild_that_fails_changes_no_summary(summarised):
    def summarize(request):
        if request.previous:
            raise SummaryError("no more", permanent=True)
        return "Half."

    before = summarised.summaries()
    outcome = summarised.compact(summarize, rebuild=True)
    assert (outcome.outcome, bool(outcome), summarised.summaries()) == ("failed", False, before)


@pytest.mark.parametrize("when", ["in the middle", "at the end"])
@pytest.mark.parametrize("change", ["redact", "rewind"])
def test_a_rebuild_keeps_nothing_that_is_erased_or_undone_meanwhile(sync_store, summarised, change, when):
    last, changes = summarised.summaries()[-1].end - 1, [lambda: summarised.redact(0)]
    if change == "rewind":
        changes = [lambda: summarised.rewind(0, before=1)]

    def summarize(request):
        if changes and request.previous and (when == "in the middle" or request.entries[-1].seq == last):
            changes.pop()()
        return "PX-4471." if "PX-4471" in request.previous + request.transcript() else "Nothing."

    assert summarised.compact(summarize, rebuild=True).outcome == "compacted"
    assert not changes and "PX-4471" not in repr(summarised.summaries()) and is_sound(sync_store)


def test_ending_a_turn_shuts_out_its_holder_and_lets_the_next_in(store, sync_store, db):
    session = store.session("s")

    def next_turn():
        with sync_store.session("s").turn("Next.") as turn:
            turn.append(assistant("Done."))

    assert session.end_turn() is False
    with ThreadPoolExecutor(1) as pool, session.turn("Hangs.") as hung:
        assert 0 <= session.status().turn_seconds < 600
        waiting = pool.submit(next_turn)
        wait_until(lambda: db.exists("memstore:{s}:waiters"), "the next to wait")
        assert session.end_turn() is True
        waiting.result()
        with pytest.raises(TurnLost):
            hung.append(assistant("Late."))
    assert [message["content"] for message in stored(session)] == ["Hangs.", "Next.", "Done."]
    assert (session.end_turn(), session.status().turn_seconds) == (False, None)
