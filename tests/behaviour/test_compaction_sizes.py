"""A summary is smaller than what it takes out of contexts, and a range that saves nothing costs no call."""

import pytest

from memstore import Policy
from support.histories import image
from support.jobs import failing, job_fixture  # noqa: F401
from support.messages import FILLER, assistant, call, chat, result, thinking, user

LONG = FILLER * 60
RECENT = chat(3, filler=0)


def opening(session, other):
    session.append(LONG, assistant("Yes."), *chat(2), *RECENT)


def late_opening(session, other):
    session.append(*[assistant(FILLER * 2)] * 10)
    assert session.compact(lambda request: "Greetings.")
    opening(session, other)


def leading_system(session, other):
    session.append({"role": "system", "content": LONG}, *chat(3), *RECENT)


def clipped_result(session, other):
    session.append("Go", assistant(call("a")), user(result("a", LONG)), *chat(1), *RECENT)


def prompt_of_a_long_turn(session, other):
    other.append(*chat(2), LONG)
    for number in range(22):
        session.append(assistant(call(f"c{number}")), user(result(f"c{number}")))


def anothers_mail(session, other):
    session.append(*chat(3))
    for _ in range(2):
        session.mailbox.send("other", LONG)
        other.mailbox.deliver()
    session.append(*RECENT)


def anothers_thinking_and_tools(session, other):
    session.append(*chat(1))
    for number in range(5):
        other.append(
            assistant(thinking(words=LONG[:900]), call(f"c{number}", a=1)), user(result(f"c{number}"))
        )
    session.append(*RECENT)


def repeated_results(session, other):
    session.append("Go", assistant(call("a")), *[user(result("a", FILLER * 3))] * 5, *chat(1), *RECENT)


def wide_images_among_many(session, other):
    session.append(*chat(2), user(image(2100, 200)), assistant("Yes."), *RECENT, user(*[image()] * 21))


HISTORIES = [
    opening,
    late_opening,
    leading_system,
    clipped_result,
    prompt_of_a_long_turn,
    anothers_mail,
    anothers_thinking_and_tools,
    repeated_results,
    wide_images_among_many,
]


@pytest.mark.parametrize("history", HISTORIES)
def test_the_longest_summary_that_is_accepted_makes_no_context_larger(sync_store, history):
    policy = Policy(max_result_tokens=100, max_retries=0)
    session, other = (sync_store.session("s", agent=name, policy=policy) for name in ("one", "other"))
    history(session, other)
    before = [reader.context().tokens for reader in (session, other)]
    lengths = range(1600, 0, -40)
    accepted = next(words for words in lengths if session.compact(lambda request, n=words: "word " * n))
    assert accepted < lengths[0]
    for reader, size in zip((session, other), before, strict=True):
        assert reader.context().tokens < size


@pytest.mark.parametrize("history", [opening, leading_system, clipped_result])
def test_a_worker_calls_no_model_until_there_is_enough_to_save(sync_store, job, history):
    policy = Policy(context_tokens=1700, compact_at_tokens=1200, max_result_tokens=40, max_summary_tokens=600)
    session = sync_store.session("s", policy=policy)
    history(session, None)
    assert [job(failing(AssertionError())) for _ in range(2)] == ["nothing"] * 2
    assert (session.status().attempts, session.status().failures) == (1, 0)
    session.append(*chat(8))
    assert job() == "compacted"


def test_by_hand_a_range_that_is_all_still_sent_is_nothing_to_do(session):
    session.append(LONG, assistant("Yes."), *RECENT)
    outcome = session.compact(failing(AssertionError()))
    assert (outcome.outcome, "save too little" in outcome.reason) == ("nothing", True)


def test_a_range_reaches_past_a_chunk_that_saves_nothing(sync_store):
    session = sync_store.session("s", policy=Policy(context_tokens=4000, chunk_tokens=200))
    session.append(*chat(1), *[assistant(thinking(words="Hm."))] * 150, *chat(10))
    assert session.compact(lambda request: "Short.").summaries[-1].end > 160


def test_an_agent_whose_mail_fills_its_context_gets_a_summary_all_the_same(sync_store, job):
    policy = Policy(context_tokens=2000)
    sender, reader = (sync_store.session("s", agent=name, policy=policy) for name in ("one", "other"))
    sender.append("Begin.")
    for _ in range(30):
        sender.mailbox.send("other", FILLER * 3)
        reader.mailbox.deliver()
    assert reader.context().omitted
    assert (job(), reader.context().omitted) == ("compacted", 0)


def test_no_summary_cuts_through_running_code_whichever_handle_stores_its_results(sync_store):
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
    code = {
        "type": "server_tool_use",
        "id": "srvtoolu_1",
        "name": "code_execution",
        "input": {"code": "go()"},
    }
    session = sync_store.session("s", context_tokens=20_000)
    session.append(*chat(3), "Add up the orders.")
    for number in range(12):
        session.append(assistant(*[code] * (number == 0), call(f"c{number}") | caller))
        sync_store.session("s").append(user(result(f"c{number}", "order 17 cost 40 pounds. " * 250)))
        session.compact(lambda request: "Short.")
    assert session.summaries()[-1].end == 6
