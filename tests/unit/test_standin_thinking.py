"""Thinking is bound to its text and to the conversation before it."""

import anthropic
import pytest

from memstore.testing import StandIn

MARKER = {"cache_control": {"type": "ephemeral"}}
MOVED = "bound to a different conversation"


def think(request):
    return [
        {"type": "thinking", "thinking": f"Step {len(request['messages'])}."},
        {"type": "tool_use", "name": "look", "input": {"a": 1, "b": None}},
    ]


@pytest.fixture
def api():
    with StandIn(think) as api:
        yield api


def step(api, request, model="m"):
    reply = api.client().beta.messages.create(model=model, max_tokens=9, **request)
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "ok"}
    request["messages"] += [
        {"role": "assistant", "content": [block.to_dict() for block in reply.content]},
        {"role": "user", "content": [result]},
    ]


@pytest.fixture
def loop(api):
    """A request after three rounds of thinking and calling."""
    request = {
        "system": "Be brief.",
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "messages": [{"role": "user", "content": "Go"}],
    }
    for _ in range(3):
        step(api, request)
    return request


def verdict(api, request, model="m"):
    try:
        api.client().beta.messages.create(model=model, max_tokens=9, **request)
    except anthropic.BadRequestError as error:
        return error.body["error"]["message"]
    return "accepted"


def blocks(request, n):
    return request["messages"][n]["content"]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda r: r.update(system="Be long."), "messages.1.content.0"),
        (lambda r: r.pop("tools"), "messages.1.content.0"),
        (lambda r: r["messages"][0].update(content="Stop"), "messages.1.content.0"),
        (lambda r: r["messages"].insert(1, {"role": "assistant", "content": "So"}), "messages.2.content.0"),
        (lambda r: blocks(r, 2)[0].update(content="o"), "messages.3.content.0"),
        (lambda r: blocks(r, 1)[1]["input"].pop("b"), "messages.3.content.0"),
        (lambda r: blocks(r, 1)[1]["input"].update(MARKER), "messages.3.content.0"),
        (lambda r: r.update(messages=r["messages"][:1] + r["messages"][3:]), "messages.1.content.0"),
    ],
    ids=["system", "tools", "prompt", "insertion", "clipped result", "null input", "marker as input", "cut"],
)
def test_a_changed_prefix_is_refused_unless_the_block_may_be_dropped(api, loop, change, path):
    change(loop)
    assert verdict(api, loop).startswith(
        f"{path}: Invalid `signature` in `thinking` block. The block is {MOVED}"
    )
    loop["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert verdict(api, loop) == "accepted"


def test_markers_key_order_and_spelling_of_content_are_no_change(api, loop):
    loop["system"] = [{"type": "text", "text": "Be brief.", **MARKER}]
    loop["tools"][0].update(MARKER)
    loop["messages"][0]["content"] = [{"text": "Go", "type": "text", "citations": None}]
    blocks(loop, 1)[1].update(input={"b": None, "a": 1}, **MARKER)
    blocks(loop, 2)[0]["content"] = [{"type": "text", "text": "ok", **MARKER}]
    assert verdict(api, loop) == "accepted"


@pytest.mark.parametrize(
    ("n", "field", "ending"),
    [
        (5, "thinking", "must remain as they were in the original response."),
        (1, "thinking", "Invalid `signature` in `thinking` block"),
        (5, "signature", "Invalid `signature` in `thinking` block"),
    ],
)
def test_a_modified_or_forged_block_is_refused(api, loop, n, field, ending):
    blocks(loop, n)[0][field] = "x" + blocks(loop, n)[0][field]
    error = verdict(api, loop)
    assert error.startswith(f"messages.{n}.content.0: ")
    assert error.endswith(ending)


@pytest.mark.parametrize("left_out", [(), (1,), (1, 3), (5,), (3, 5), (1, 5), (1, 3, 5)])
def test_the_oldest_and_the_newest_may_be_left_out_and_new_thinking_is_valid(api, loop, left_out):
    for n in left_out:
        del blocks(loop, n)[0]
    step(api, loop)
    assert verdict(api, loop) == "accepted"


def test_none_in_between_may_be_left_out(api, loop):
    del blocks(loop, 3)[0]
    assert MOVED in verdict(api, loop)


@pytest.mark.parametrize("n", [1, 5])
def test_a_block_that_was_left_out_stays_out(api, loop, n):
    block = blocks(loop, n).pop(0)
    step(api, loop)
    blocks(loop, n).insert(0, block)
    error = verdict(api, loop)
    assert error.startswith("messages.7.content.0")
    assert MOVED in error


def test_redacted_thinking_is_bound_too(api, loop):
    api.script([{"type": "redacted_thinking"}, *think(loop)])
    step(api, loop)
    assert verdict(api, loop) == "accepted"
    blocks(loop, 6)[0]["content"] = "changed"
    assert MOVED in verdict(api, loop)
    blocks(loop, 7)[0]["data"] = "made up"
    assert verdict(api, loop) == "messages.7.content.0: Invalid `data` in `redacted_thinking` block"


def test_what_a_compaction_block_covers_may_go(api, loop):
    api.script([{"type": "compaction", "content": "So far."}, *think(loop)])
    step(api, loop)
    del loop["messages"][:-2]
    assert verdict(api, loop) == "accepted"


@pytest.mark.parametrize(
    ("writer", "reader", "ending"),
    [
        ("kimi-k3", "claude-sonnet-5-6", "Invalid `signature` in `thinking` block"),
        ("claude-sonnet-5-6", "kimi-k3", "Invalid `signature` in `thinking` block"),
        ("claude-opus-5-6", "claude-sonnet-5-6", "accepted"),
    ],
)
def test_thinking_is_signed_for_its_provider(api, writer, reader, ending):
    request = {"messages": [{"role": "user", "content": "Go"}]}
    step(api, request, writer)
    assert verdict(api, request, reader).endswith(ending)


def test_thinking_after_a_fallback_is_valid_without_what_came_before(api, loop):
    api.script(
        [*think(loop), {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}, *think(loop)]
    )
    step(api, loop)
    del blocks(loop, 7)[:2]
    assert verdict(api, loop) == "accepted"


def test_a_summary_on_demand_is_signed(api, loop):
    api.script("So far.")
    reply = api.client().beta.messages.create(
        model="m", max_tokens=9, compaction={"type": "summarize"}, **loop
    )
    assert reply.stop_reason == "compaction"
    [summary] = reply.to_dict()["content"]
    loop["messages"] = [{"role": "assistant", "content": [summary]}, {"role": "user", "content": "Go on"}]
    assert verdict(api, loop) == "accepted"
    summary["content"] = "Edited."
    assert verdict(api, loop).endswith("not what was signed")


def test_a_signature_outlives_its_server(loop):
    with StandIn() as other:
        assert verdict(other, loop) == "accepted"
