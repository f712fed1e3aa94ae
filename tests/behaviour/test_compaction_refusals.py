"""A message that the summariser refuses is left out and named, and the rest is summarised."""

import pytest

from memstore import Policy
from memstore.summarizers import AnthropicSummarizer, SummaryReply
from memstore.testing import Reply, StandIn
from support.jobs import due_in_fixture, job_fixture  # noqa: F401
from support.messages import FILLER, assert_tiled, assistant, chat, dump

REFUSAL = SummaryReply("", stop_reason="refusal")


class Wary:
    """Refuses a request that has the word, and notes the entries of the others."""

    def __init__(self, word="solvent"):
        self.word, self.calls, self.seqs = word, 0, []

    def __call__(self, request):
        self.calls += 1
        assert "Refused" not in request.previous
        if self.word in request.transcript():
            return REFUSAL
        self.seqs += [entry.seq for entry in request.entries if entry.message["content"] != "Hello."]
        return "They moved crates."


def with_solvent(store, seqs, turns=103, **policy):
    messages = chat(turns, filler=1)
    for seq in seqs:
        messages[seq]["content"] += f" The solvent is in drum DR-{seq}X."
    session = store.session("s", policy=Policy(**policy))
    session.append(*messages)
    return session


@pytest.mark.parametrize("seq", [0, 77, 199])
def test_one_refused_message_is_named_and_all_the_others_are_summarised_once(store, seq):
    session, wary = with_solvent(store, [seq]), Wary()
    (summary,) = session.compact(wary).summaries
    assert wary.seqs == [other for other in range(200) if other != seq]
    assert wary.calls <= 19
    assert summary.text.startswith("They moved crates.") and summary.text.endswith(f": message {seq}.)")
    assert f"DR-{seq}X" not in summary.identifiers
    assert (session.search("solvent")[0].seq, session.status().failures) == (seq, 0)


def test_later_summaries_go_on_naming_it_until_it_is_redacted(sync_store):
    session = with_solvent(sync_store, [5], turns=10)
    session.compact(Wary())
    seq = session.append("More solvent.")
    session.append(*chat(10))
    session.compact(Wary())
    assert f": messages 5, {seq}.)" in dump(session.context())
    session.redact(5)
    assert session.compact(Wary()).summaries[-1].text.endswith(f": message {seq}.)")


def test_a_summariser_cannot_write_the_note(sync_store):
    session = with_solvent(sync_store, [5], turns=10)
    noted = session.compact(Wary()).summaries[0].text
    session.append(*chat(10))
    assert session.compact(lambda request: noted.replace("5", "7")).summaries[0].text == noted


def test_a_long_message_with_a_refused_part_is_asked_about_no_further(sync_store):
    session, wary = sync_store.session("s", policy=Policy(chunk_tokens=500)), Wary()
    session.append("Read it out.", assistant(f"Some solvent. {FILLER}" * 200), *chat(10))
    assert session.compact(wary).summaries[-1].text.endswith(": message 1.)")
    assert wary.calls < 10


@pytest.mark.parametrize(
    ("error", "outcome", "most"),
    [("Output blocked by content filtering policy", "compacted", 12), ("max_tokens: too high", "failed", 1)],
)
def test_a_400_is_a_refusal_only_if_it_is_about_content(sync_store, error, outcome, most):
    session = with_solvent(sync_store, [5], turns=10)
    with StandIn(
        lambda asked: Reply(status=400, error=error) if "solvent" in dump(asked) else "Fine."
    ) as model:
        assert session.compact(AnthropicSummarizer(client=model.client())).outcome == outcome
        assert len(model.requests) <= most


def test_a_refusal_that_does_not_recur_leaves_nothing_out(sync_store):
    session, answers = with_solvent(sync_store, []), [REFUSAL]
    outcome = session.compact(lambda request: answers.pop() if answers else "Whole.")
    assert [(summary.text, summary.end) for summary in outcome.summaries] == [("Whole.", 200)]


@pytest.mark.parametrize(("word", "most"), [("", 2), ("crates", 40)], ids=["anything", "every message"])
def test_refusing_everything_is_a_failure_with_a_rest(sync_store, job, due_in, word, most):
    session, wary = with_solvent(sync_store, [], context_tokens=4000), Wary(word)
    assert (job(wary), job(wary), session.summaries()) == ("failed", "nothing", [])
    assert wary.calls <= most
    assert "refused" in session.status().last_error.message and due_in() > 200


def test_no_message_is_blamed_when_it_is_the_summary_so_far_that_is_refused(sync_store):
    def touchy(request):
        return REFUSAL if request.previous or len(request.entries) > 8 else "Some crates."

    session = with_solvent(sync_store, [], turns=10)
    assert (session.compact(touchy).outcome, session.summaries()) == ("failed", [])


def test_many_refusals_are_worked_through_a_few_in_each_job(sync_store):
    session = with_solvent(sync_store, range(10, 190, 9))
    outcomes = [session.compact(Wary()) for _ in range(3)]
    assert [(done.outcome, bool(done.summaries)) for done in outcomes] == [
        ("failed", True),
        ("failed", True),
        ("compacted", True),
    ]
    named = ", ".join(map(str, range(10, 190, 9)[-12:]))
    assert session.summaries()[-1].text.endswith(f": messages {named} and earlier ones.)")
    assert_tiled(session.summaries())


def test_the_note_fits_within_the_summarys_limit(sync_store):
    session = with_solvent(sync_store, [199], max_summary_tokens=120)

    def wordy(request):
        return REFUSAL if "solvent" in request.transcript() else "word " * request.max_tokens

    (summary,) = session.compact(wordy).summaries
    assert summary.tokens <= 120 and summary.text.endswith("199.)")
