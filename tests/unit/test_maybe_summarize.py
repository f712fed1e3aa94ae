import copy

import pytest

from memstore import SummaryError
from memstore.policies import estimate_tokens, maybe_summarize
from memstore.testing import check_request
from support.messages import assistant, call, chat, result, text, thinking, user


def never(request):
    raise AssertionError("there was nothing to summarise")


def test_nothing_is_done_below_the_threshold_or_with_only_recent_messages():
    messages = chat(10)
    assert maybe_summarize(messages, "", estimate_tokens(messages) + 1, summarizer=never) == (messages, "")
    assert maybe_summarize(messages, "", 1, keep_recent=20, summarizer=never) == (messages, "")
    assert maybe_summarize(messages, "", estimate_tokens(messages), summarizer="extractive")[1]


def test_the_summary_comes_first_and_rolls():
    requests = []

    def summarizer(request):
        requests.append(request)
        return f"Summary {len(requests)}."

    messages, _ = maybe_summarize(chat(10), "", 300, summarizer=summarizer)
    messages, summary = maybe_summarize([*messages, *chat(9, start=10)], "", 300, summarizer=summarizer)
    assert (summary, [request.previous for request in requests]) == ("Summary 2.", ["", "Summary 1."])
    assert [message for request in requests for message in request.messages] == chat(17)
    assert ("Summary 2." in messages[0]["content"], messages[1]["role"], messages[2:]) == (
        True,
        "assistant",
        chat(19)[-4:],
    )


def test_rounds_stay_whole_stale_thinking_goes_and_the_input_is_untouched():
    messages = [*chat(10), user("Go"), assistant(thinking(), text("On it"), call("a")), user(result("a"))]
    given = copy.deepcopy(messages)
    shortened, _ = maybe_summarize(messages, "", 300, 1, lambda request: "Short.")
    assert shortened[2:] == [user("Go"), assistant("On it", call("a")), user(result("a"))]
    assert (messages, check_request({"messages": shortened})) == (given, [])


def test_the_list_never_grows_and_its_messages_have_no_date():
    def sized(words):
        return lambda request: request.transcript().count("date=") * "dated " + "word " * words

    before = estimate_tokens(chat(5, filler=1))
    results = [
        maybe_summarize(chat(5, filler=1), "", 300, summarizer=sized(words)) for words in range(1, 120, 3)
    ]
    assert {bool(summary) for _, summary in results} == {True, False}
    assert all(
        estimate_tokens(messages) <= before and "dated" not in summary for messages, summary in results
    )


def test_the_counter_decides():
    assert maybe_summarize(chat(10), "s", summarizer="extractive", counter=lambda messages, system: 6000)[1]


def test_a_blank_summary_is_an_error():
    with pytest.raises(SummaryError, match="blank"):
        maybe_summarize(chat(10), "", 300, summarizer=lambda request: " ")
