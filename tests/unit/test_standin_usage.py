"""What the stand-in counts, and what its prompt cache reads and writes."""

import pytest

from memstore.testing import Reply, StandIn
from memstore.testing._cache import PromptCache

MARKER = {"type": "ephemeral"}
HOUR = {**MARKER, "ttl": "1h"}


def text(tokens, marker=None, letter="x"):
    return {"type": "text", "text": letter * 4 * tokens} | ({"cache_control": marker} if marker else {})


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def tool(name, **fields):
    return {"name": name, "description": "x" * 4000, "input_schema": {"type": "object"}, **fields}


def tool_round(id, content, **fields):
    call = {"type": "tool_use", "id": id, "name": "look", "input": {}, **fields}
    return [assistant(call), user({"type": "tool_result", "tool_use_id": id, "content": content})]


@pytest.fixture(scope="module")
def served():
    with StandIn(system_messages=True) as api:
        yield api, api.client()


@pytest.fixture
def api(served):
    served[0].advance_clock(3600)
    return served[0]


@pytest.fixture
def client(api, served):
    return served[1]


@pytest.fixture
def bill(client):
    def send(*messages, model="m", **settings):
        """Tokens read, written and paid for in full."""
        usage = client.messages.create(model=model, max_tokens=9, messages=messages, **settings).usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens

    return send


def test_nothing_is_read_or_written_without_a_marker(bill):
    assert bill(user(text(2000))) == (0, 0, 2000)
    assert bill(user(text(2000, MARKER), text(5))) == (0, 2000, 5)
    assert bill(user(text(2000))) == (0, 0, 2000)


def test_a_request_that_grew_reads_its_old_prefix_however_that_is_spelled(bill):
    bill(user(text(1500, MARKER)), system=[text(500)])
    plain = {"role": "user", "content": "x" * 6000}
    assert bill(plain, assistant(text(7)), user(text(3, MARKER)), system="x" * 2000) == (2000, 10, 0)


def test_an_entry_is_written_only_at_a_marker(bill):
    bill(user(text(2000), text(5, MARKER, "a")))
    assert bill(user(text(2000), text(5, MARKER, "b"))) == (0, 2005, 0)
    bill(user(text(2000, MARKER), text(5, letter="c")))
    assert bill(user(text(2000), text(5, MARKER, "d"))) == (2000, 5, 0)


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_a_marker_looks_back_over_twenty_blocks_counting_its_own(bill, added, read):
    bill(user(text(2000, MARKER)))
    assert bill(user(text(2000), *[text(1)] * (added - 1), text(1, MARKER)))[0] == read


def test_an_earlier_marker_has_a_lookback_of_its_own(bill):
    bill(user(text(2000, MARKER)))
    assert bill(user(text(2000), text(1, MARKER), *[text(1)] * 30, text(1, MARKER))) == (2000, 32, 0)


def test_the_top_level_marker_lands_on_the_last_block(bill):
    assert bill(user(text(2000)), cache_control=MARKER) == (0, 2000, 0)
    assert bill(user(text(2000)), assistant(text(7)), user(text(3)), cache_control=MARKER) == (2000, 10, 0)


def test_markers_on_a_tool_and_inside_a_result_are_not_part_of_the_prefix(bill):
    tools = [tool("look"), tool("more", cache_control=MARKER)]
    _, written, _ = bill(user(text(1)), *tool_round("a", [text(9, MARKER)]), tools=tools)
    history = user(text(1)), *tool_round("a", "x" * 36), user(text(2, MARKER))
    assert bill(*history, tools=[tool("look"), tool("more")]) == (written, 2, 0)


@pytest.mark.parametrize(
    ("model", "least"), [("m", 1024), ("claude-opus-5-6", 512), ("claude-haiku-4-5", 4096)]
)
def test_a_short_prefix_is_not_cached(bill, model, least):
    assert bill(user(text(least - 1, MARKER), text(9)), model=model) == (0, 0, least + 8)
    assert bill(user(text(least, MARKER)), model=model) == (0, least, 0)


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({}, 2100),
        ({"tools": [tool("later", defer_loading=True)]}, 2100),
        ({"tool_choice": {"type": "none"}}, 2000),
        ({"tools": [tool("look")]}, 0),
        ({"model": "other"}, 0),
    ],
)
def test_what_a_change_of_settings_spares(bill, change, read):
    bill(user(text(100, MARKER)), system=[text(2000, MARKER)])
    assert bill(user(text(100, MARKER)), system=[text(2000, MARKER)], **change)[0] == read


@pytest.mark.parametrize(("marker", "seconds"), [(MARKER, 300), (HOUR, 3600)])
def test_an_entry_expires_unless_it_is_read(api, bill, marker, seconds):
    reads = []
    for wait in (0, 0.6, 0.6, 1):
        api.advance_clock(wait * seconds)
        reads.append(bill(user(text(2000, marker)))[0])
    assert reads == [0, 2000, 2000, 0]


def test_a_stream_reports_writes_by_lifetime(bill, client):
    bill(user(text(2000, HOUR)))
    messages = [user(text(2000), text(30, HOUR), text(20, MARKER), text(10))]
    with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        usage = stream.get_final_message().usage
    assert (usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens) == (
        2000,
        50,
        10,
    )
    assert usage.cache_creation.to_dict() == {
        "ephemeral_1h_input_tokens": 30,
        "ephemeral_5m_input_tokens": 20,
    }


def test_counting_tokens_and_scripted_usage_bypass_the_cache(api, bill, client):
    client.messages.count_tokens(model="m", messages=[user(text(2000, MARKER))])
    api.script(Reply(usage={"input_tokens": 7}))
    assert bill(user(text(2000, MARKER))) == (0, 0, 7)
    assert bill(user(text(2000, MARKER))) == (0, 2000, 0)


def test_a_full_cache_forgets_the_least_recently_used():
    cache = PromptCache(max_entries=2)
    requests = [{"model": "m", "messages": [user(text(2000, MARKER, letter))]} for letter in "abacab"]
    assert [cache.serve(request)["cache_read_input_tokens"] for request in requests] == [
        0,
        0,
        2000,
        0,
        2000,
        0,
    ]


def test_a_deferred_tool_counts_once_it_is_loaded(bill):
    settings, reference = (
        {"tools": [tool("look", defer_loading=True)]},
        [{"type": "tool_reference", "tool_name": "look"}],
    )
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "look"}}
    assert sum(bill(user(text(1)), **settings)) == 1
    assert (
        1000
        < sum(bill(user(text(1)), *tool_round("a", reference), *tool_round("b", reference), **settings))
        < 1100
    )
    assert 1000 < sum(bill(user(text(1)), {"role": "system", "content": [addition]}, **settings)) < 1100


def test_a_toolset_costs_more_than_its_entry(bill):
    assert sum(bill(user(text(1)), tools=[{"type": "computer_toolset_20260801"}])) == 4501


def test_a_result_for_running_code_is_not_counted(bill):
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    assert sum(bill(user(text(1)), *tool_round("a", [text(5000)], caller=caller))) < 50


@pytest.mark.parametrize(("summary", "tokens"), [("x" * 40, 112), (None, 5112)])
def test_counting_starts_at_the_last_summary(bill, summary, tokens):
    history = [user(text(9000)), assistant({"type": "compaction", "content": "x" * 40}), user(text(5000))]
    history += [assistant({"type": "compaction", "content": summary}, text(1)), user(text(1))]
    assert sum(bill(*history, system=[text(100)])) == tokens
