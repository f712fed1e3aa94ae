"""`context(unsaved=...)`: messages that are sent as if they had been appended."""

import pytest

from memstore import InvalidArgument, InvalidMessage
from memstore.adapters import Translated
from memstore.testing import check_request
from support.messages import FILLER


def turn(number, rounds):
    messages = [{"role": "user", "content": f"Question {number}. {FILLER}"}]
    for id in (f"call-{number}-{each}" for each in range(rounds)):
        result = {"type": "tool_result", "tool_use_id": id, "content": FILLER * 4}
        messages += [
            {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "look", "input": {}}]},
            {"role": "user", "content": [result]},
        ]
    return [*messages, {"role": "assistant", "content": f"Answer {number}."}]


HISTORY = [
    {"role": "system", "content": "Be kind."},
    *(message for number, rounds in enumerate([0, 2, 1, 0, 3, 14]) for message in turn(number, rounds)),
][:-1]


@pytest.mark.parametrize("options", [{}, {"native": "mine"}, {"recall": "Question 1"}], ids=str)
@pytest.mark.parametrize("saved", [0, 1, 2, 17, 24, 25, len(HISTORY) - 1])
def test_the_context_is_the_one_that_appending_them_gives(sync_store, saved, options):
    session = sync_store.session("s", context_tokens=1500, keep_recent=2)
    messages = [Translated(each, {"format": "mine", "item": each, "hidden_tokens": 5}) for each in HISTORY]
    if saved:
        session.append(*messages[:saved])
        session.pin("plan", "Gold.")
    if saved > 20:
        assert session.compact(lambda _: "They spoke of crates.")
    before = dict(session.context(**options))

    context = session.context(unsaved=messages[saved:], **options)
    assert dict(session.context(**options)) == before and context.last_seq == saved - 1
    assert session.status().messages == saved and session.status().exists == bool(saved)
    assert bool(context.omitted) == (saved < 30) and context.tokens <= 1500

    session.append(*messages[saved:])
    if "recall" in options:  # Only what is stored can be recalled.
        assert check_request(dict(context)) == [] and ("Question 1." in str(context.messages)) == (saved > 3)
    else:
        stored = session.context(**options)
        assert (dict(context), context.seqs, context.omitted) == (dict(stored), stored.seqs, stored.omitted)


def test_messages_that_need_repairs_in_a_session_that_does_not_exist(store):
    stray = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": FILLER * 4}]}
    unsaved = ["Hello", " ", *turn(0, 1)[1:-1], *[stray] * 300]
    context = store.session("s", context_tokens=1500).context(unsaved=unsaved)
    assert check_request(dict(context)) == [] and context.omitted


def test_a_turn_takes_them_too(session):
    with session.turn("Hello") as held:
        assert [m["content"] for m in held.context(unsaved=[turn(0, 0)[1], "Go on."]).messages] == [
            "Hello",
            "Answer 0.",
            "Go on.",
        ]


def test_what_is_not_a_list_of_messages_is_refused(session):
    with pytest.raises(InvalidArgument, match="unsaved must be a list"):
        session.context(unsaved="Hello")
    with pytest.raises(InvalidMessage, match="message 2 of 2"):
        session.context(unsaved=["Hello", {"role": "tool"}])
