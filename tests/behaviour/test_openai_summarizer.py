"""`--summarizer openai`, through the real SDK, and what any summariser is told."""

import openai
import pytest

from memstore import InvalidArgument, MemStore, Policy, SummaryError, Usage
from memstore._errors import Outage, RateLimited, SpendLimit
from memstore.summarizers import OpenAISummarizer, SummaryRequest
from memstore.summarizers._protocol import Refused
from support.chat_completions import ChatCompletions, completion, failure
from support.messages import chat
from support.waiting import wait_until

SUMMARY = "## Goal\n- Move the crates."
REQUEST = SummaryRequest(previous="", entries=(), max_tokens=100)
SMALL = Policy(context_tokens=4000, compact_at_tokens=600, keep_recent=2)


@pytest.fixture
def api():
    with ChatCompletions() as stand_in:
        yield stand_in


def due(place):
    session = place.session("s", policy=SMALL)
    session.append(*chat(12))
    return session


def test_a_worker_waits_out_a_rate_limit_and_commits(sync_store, processes, api):
    usage = {"prompt_tokens": 900, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 600}}
    api.script = [
        failure(429, "Slow down.", headers={"retry-after-ms": "50"}),
        completion(SUMMARY, usage=usage),
    ]
    session = due(sync_store)
    processes.worker(
        MEMSTORE_SUMMARIZER="openai",
        MEMSTORE_SUMMARY_MODEL="qwen3",
        OPENAI_BASE_URL=api.url,
        ANTHROPIC_API_KEY="not-for-openai",
    )
    (summary,) = wait_until(session.summaries, "a summary")
    assert (summary.text, summary.model, summary.input_tokens) == (SUMMARY, "gpt-test", 900)
    assert session.status().usage == {"gpt-test": Usage(1, 300, 20, 600)}
    first, second = api.requests
    assert first == second and first["model"] == "qwen3" and first["max_tokens"] > 4000
    assert first["messages"][0] == {"role": "system", "content": REQUEST.instructions}
    assert "q0: The crates" in first["messages"][1]["content"]
    assert api.keys == ["Bearer unused"] * 2


def test_the_settings_come_from_a_dot_env(url, api, tmp_path):
    (tmp_path / ".env").write_text(
        f"MEMSTORE_SUMMARIZER=OpenAI\nOPENAI_BASE_URL={api.url}\nOPENAI_API_KEY=k1\n"
    )
    with MemStore(url) as store:
        assert due(store).compact().outcome == "compacted"
    assert api.keys == ["Bearer k1"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "set OPENAI_API_KEY, or OPENAI_BASE_URL"),
        ({"base_url": "localhost:11434"}, "must start with http"),
        ({"client": openai.AsyncOpenAI(api_key="k", base_url="http://127.0.0.1:1")}, "a blocking client"),
    ],
)
def test_a_wrong_setup_is_named_at_once(options, said):
    with pytest.raises(InvalidArgument, match=said):
        OpenAISummarizer(**options)


def test_the_limit_has_the_name_that_the_server_takes(api):
    assert OpenAISummarizer(api_key="never-sent")._limit_name == "max_completion_tokens"
    api.script = [failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")]
    summarizer = OpenAISummarizer(base_url=api.url)
    assert [summarizer(REQUEST).text for _ in range(2)] == ["Noted."] * 2
    names = [name for request in api.requests for name in request if name.startswith("max")]
    assert names == ["max_tokens", "max_completion_tokens", "max_completion_tokens"]


@pytest.mark.parametrize(
    ("answer", "kind", "facts"),
    [
        (failure(429, "Slow down.", headers={"retry-after": "7"}), RateLimited, {"retry_after": 7}),
        (failure(429, "You exceeded your quota.", "insufficient_quota"), SpendLimit, {"permanent": True}),
        (
            failure(429, "Request too large for gpt-test on tokens per min."),
            SummaryError,
            {"too_large": True},
        ),
        (failure(400, "Too many.", "context_length_exceeded"), SummaryError, {"too_large": True}),
        (failure(400, "This model's maximum context length is 4096."), SummaryError, {"too_large": True}),
        (failure(400, "the request exceeds the available context size"), SummaryError, {"too_large": True}),
        (failure(400, "The input token count (9) exceeds the maximum."), SummaryError, {"too_large": True}),
        (failure(400, "The prompt was filtered.", "content_filter"), Refused, {}),
        (failure(401, "Incorrect API key provided: sk-secret"), SummaryError, {"permanent": True}),
        (failure(404, "No such model."), SummaryError, {"permanent": True}),
        (failure(503, "Loading model"), Outage, {"permanent": False}),
        ((200, {"error": {"message": "The provider failed."}}), Outage, {"permanent": False}),
        ((200, "<html>"), Outage, {"permanent": False}),
    ],
)
def test_what_each_error_asks_for(api, answer, kind, facts):
    api.script = [answer]
    with pytest.raises(SummaryError) as caught:
        OpenAISummarizer(client=api.client())(REQUEST)
    assert type(caught.value) is kind and "sk-secret" not in str(caught.value)
    assert {name: getattr(caught.value, name) for name in facts} == facts
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (completion(SUMMARY, finish="length"), "cut off"),
        (completion(SUMMARY, finish="content_filter"), "refused"),
        (completion(None, refusal="No."), "refused"),
        (completion(None, reasoning_content=SUMMARY), "blank"),
        (completion(SUMMARY * 2000), "over max_summary_tokens"),
    ],
)
def test_the_guards_hold(sync_store, api, answer, said):
    api.script = [answer] * 10
    session = due(sync_store)
    outcome = session.compact(OpenAISummarizer(base_url=api.url))
    assert outcome.outcome == "failed" and said in outcome.error.message
    assert session.summaries() == []


@pytest.mark.parametrize("thought", ["<think>\nHmm.\n</think>\n", "Hmm.\n</think>\n\n", ""])
def test_thinking_in_the_text_is_no_part_of_the_summary(api, thought):
    kept = SUMMARY + "\n- The template ends in\n</think>"
    api.script = [completion(thought + kept)]
    assert OpenAISummarizer(base_url=api.url)(REQUEST).text.strip() == kept


@pytest.mark.parametrize("owner", [None, "acme/ada lovelace"])
def test_your_own_summariser_is_given_the_prompt_and_whose_session_it_is(sync_store, api, owner):
    due(sync_store.owner(owner) if owner else sync_store)
    api.script, seen = [failure(400, "Too many.", "context_length_exceeded")], set()

    def mine(request):
        seen.add((request.session_id, request.owner))
        messages = [
            {"role": "system", "content": request.instructions},
            {"role": "user", "content": request.prompt()},
        ]
        return api.client().chat.completions.create(model="m", messages=messages).choices[0].message.content

    assert sync_store.session("s").compact(mine).outcome == "compacted"
    assert seen == {("s", owner)}
    first, second = (len(request["messages"][1]["content"]) for request in api.requests[:2])
    assert second < first and "## Open tasks" in api.requests[0]["messages"][0]["content"]
