"""Each rule refuses a bad request and accepts its good twin, directly and through the SDK."""

import ast
import base64
import copy
import io
import json
import os
import random
import sys
import typing
from pathlib import Path

import anthropic
import pytest
from anthropic.types import ContentBlockParam, MessageParam, TextCitationParam
from anthropic.types.beta import BetaContentBlockParam, BetaMessageParam, BetaTextCitationParam
from anthropic.types.beta.beta_tool_result_block_param import Content as BetaResultContent
from PIL import Image

import memstore.testing
from memstore.testing import StandIn, check_request
from memstore.testing._images import read_header
from memstore.testing._schema import BLOCKS, CITATIONS, FOREIGN_BLOCKS, MESSAGES

MARKER = {"type": "ephemeral"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_s", "content": []}


def text(value="Hi", **fields):
    return {"type": "text", "text": value, **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks) or "Hi"}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks) or "Hello"}


def system():
    return {"role": "system", "content": "Be brief."}


def call(id="a", **fields):
    return {"type": "tool_use", "id": id, "name": "look", "input": {}, **fields}


def result(id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **fields}


def encoded(width=4, height=4, format="PNG", mode="RGB", **options):
    file = io.BytesIO()
    Image.new(mode, (width, height)).save(file, format, **options)
    return base64.b64encode(file.getvalue()).decode()


def image(data=None, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": data or encoded()}
    return {"type": "image", "source": source}


def ask(*messages, **settings):
    return {"messages": list(messages), **settings}


def answered(*blocks):
    return ask(user(), assistant(call()), user(*blocks))


def marked(count, **settings):
    return ask(user(*[text(cache_control=MARKER)] * count, text()), **settings)


def document(cited=False, **source):
    source = {"type": "text", "media_type": "text/plain", "data": "Ferns like shade."} | source
    return {"type": "document", "source": source, "citations": {"enabled": cited}}


def passage(cited=True):
    fields = {"source": "handbook", "title": "Handbook", "citations": {"enabled": cited}}
    return {"type": "search_result", "content": [text()], **fields}


def citing(citation, *sources, found=()):
    return ask(
        user(*sources), assistant(*found, text(citations=[{"cited_text": "Ferns", **citation}])), user()
    )


def change(kind, **tool):
    return {"role": "system", "content": [{"type": f"tool_{kind}", "tool": tool}]}


def paired(call_fields, **result_fields):
    return ask(user(), assistant(call(**call_fields)), user(result(**result_fields)))


HOUR = {**MARKER, "ttl": "1h"}
SUMMARY = {"type": "compaction", "content": "So far."}
SIGNED = {**SUMMARY, "signature": "c2ln"}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
FROM_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_c"}}
LOOK = {"name": "look", "input_schema": {"type": "object"}}
REFERENCE = {"type": "tool_reference", "tool_name": "look"}
PAGE = {"url": "https://example.org/", "title": "Ferns"}
WEB = {"type": "web_search_result_location", "encrypted_index": "Eo", **PAGE}
HITS = [SEARCH, FOUND | {"content": [{"type": "web_search_result", "encrypted_content": "Eq", **PAGE}]}]
FETCHED = [
    SEARCH | {"name": "web_fetch"},
    FOUND | {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": document()}},
]
TOOLS_FOUND = [
    SEARCH | {"name": "tool_search_tool_bm25"},
    FOUND | {"type": "tool_search_tool_result", "content": {"tool_references": [REFERENCE]}},
]
IN_SECOND_DOCUMENT = {
    "type": "char_location",
    "document_index": 1,
    "document_title": None,
    "start_char_index": 0,
    "end_char_index": 5,
}
IN_SECOND_PASSAGE = {
    "type": "search_result_location",
    "search_result_index": 1,
    "source": "handbook",
    "title": None,
    "start_block_index": 0,
    "end_block_index": 1,
}
ROUND = answered(result())
PLAIN = ask(user(), assistant(), user())
TOOL = {"name": "look", "input_schema": {"type": "object"}, "cache_control": MARKER}

# name: (part of the error, bad request, good twin)
RULES = {
    "orphan result": ("unexpected `tool_use_id` found", answered(result(), result("b")), ROUND),
    "unanswered call": ("messages.1: `tool_use` ids were found without", answered(text()), ROUND),
    "split results": (
        "immediately after: b.",
        ask(user(), assistant(call(), call("b")), user(result()), user(result("b"))),
        ask(user(), assistant(call()), assistant(call("b")), user(result("b"), result()), user()),
    ),
    "text before result": ("at the beginning", answered(text(), result()), answered(result(), text())),
    "two results": ("single result", answered(result(), result()), ROUND),
    "result after the last": (
        "messages.4.content.0: unexpected `tool_use_id`",
        ask(*answered(result(status="completed"))["messages"], assistant(), user(result())),
        ask(*answered(result(status="running"))["messages"], assistant(), user(result())),
    ),
    "status with is_error": (
        "cannot be sent together",
        answered(result(status="failed", is_error=True)),
        answered(result(status="failed")),
    ),
    "unknown status": ("status: Input should be", answered(result(status="late")), ROUND),
    "reused id": (
        "ids must be unique",
        ask(*ROUND["messages"], assistant(call()), user(result())),
        ask(*ROUND["messages"], assistant(call("b")), user(result("b"))),
    ),
    "illegal id": (
        "should match pattern",
        ask(user(), assistant(call("a\n")), user(result("a\n"))),
        ask(user(), assistant(call("A_1-")), user(result("A_1-"))),
    ),
    "nameless call": ("at least 1 character", ask(user(), assistant(call(name="")), user(result())), ROUND),
    "input not an object": (
        "messages.1.content.0.tool_use.input: Input should be a valid dictionary",
        ask(user(), assistant(call(input="{")), user(result())),
        ROUND,
    ),
    "empty error": (
        "cannot be empty if `is_error`",
        answered(result(content="", is_error=True)),
        answered(result(content="")),
    ),
    "image in an error": (
        "must be type 'text'",
        answered(result(content=[image()], is_error=True)),
        answered(result(content=[image()])),
    ),
    "empty text": ("must be non-empty", ask(user(text(""))), ask(user(text()))),
    "empty marked text": ("cannot be set for empty", ask(user(text("", cache_control=MARKER))), marked(1)),
    "blank text": ("non-whitespace", ask({"role": "user", "content": " \n"}), ask(user(text(" . ")))),
    "blank text in a result": (
        "non-whitespace",
        answered(result(content=[text(" ")])),
        answered(result(content=[text()])),
    ),
    "blank system": ("system: text content", ask(user(), system=[text("")]), ask(user(), system=[text()])),
    "empty message": ("non-empty content", ask(user(), {"role": "assistant", "content": []}, user()), PLAIN),
    "no messages": ("at least one message", ask(), ask(user())),
    "prefill": ("prefill", ask(user(), assistant(SEARCH, FOUND)), ask(user(), assistant(text(), SEARCH))),
    "assistant first": (
        'first message must use the "user" role',
        ask(assistant(), user()),
        ask(assistant({"type": "compaction", "content": "So far."}), user()),
    ),
    "empty compaction": (
        "compaction.content",
        ask(user(), assistant({"type": "compaction", "content": ""}), user()),
        ask(user(), assistant({"type": "compaction", "content": None}), user()),
    ),
    "system role": ('Unexpected role "system"', ask(user(), system()), ask(user(), system="Be brief.")),
    "unknown role": ("messages.0.role", ask({"role": "tool", "content": "ok"}), ask(user())),
    "extra block field": (
        "text.parsed_output: Extra inputs",
        ask(user(text(parsed_output=None))),
        ask(user(text(citations=None), {"type": "hologram", "parsed_output": None})),
    ),
    "extra message field": ("messages.0.at: Extra inputs", ask({**user(), "at": 1}), ask(user())),
    "missing field": ("text.text: Field required", ask(user({"type": "text"})), ask(user(text()))),
    "null field": ("valid boolean", answered(result(is_error=None)), answered(result(is_error=False))),
    "wrong role": (
        "not permitted in `assistant`",
        ask(user(), assistant(image()), user()),
        ask(user(image())),
    ),
    "wrong holder": ("not permitted in `tool_result`", answered(result(content=[call("b")])), ROUND),
    "bad marker": ("'ephemeral'", ask(user(text(cache_control={"type": "forever"}))), marked(1)),
    "five markers": (
        "Found 5.",
        marked(3, tools=[TOOL], system=[text(cache_control=MARKER)]),
        marked(2, tools=[TOOL], system=[text(cache_control=MARKER)]),
    ),
    "automatic marker": ("Found 5.", marked(4, cache_control=MARKER), marked(3, cache_control=MARKER)),
    "unanswered server call": (
        "with id `srvtoolu_s` was found without a corresponding `web_search_tool_result`",
        ask(user(), assistant(SEARCH, call()), user(result(), text()), assistant(FOUND), user()),
        ask(user(), assistant(SEARCH, call()), user(result()), assistant(FOUND), user()),
    ),
    "orphan server result": (
        "found in `web_search_tool_result` blocks: srvtoolu_s",
        ask(user(), assistant(FOUND), user()),
        ask(user(), assistant(SEARCH, FOUND), user()),
    ),
    "image source": ("Input tag 'path'", ask(user({"type": "image", "source": {"type": "path"}})), PLAIN),
    "media type": (
        "media_type: Input should be",
        ask(user(image(media_type="image/bmp"))),
        ask(user(image())),
    ),
    "mislabelled image": (
        "does not match the provided media type image/png",
        ask(user(image(encoded(format="JPEG")))),
        ask(user(image(encoded(format="JPEG"), "image/jpeg"))),
    ),
    "wide image": ("8000 pixels", ask(user(image(encoded(8001)))), ask(user(image(encoded(8000))))),
    "wide image among many": (
        "many-image requests: 2000 pixels",
        answered(result(content=[image()] * 20), image(encoded(4, 2001))),
        answered(result(content=[image()] * 19), image(encoded(4, 2001))),
    ),
    "no image": ("Could not process image", ask(user(image("bm8="))), ask(user(image()))),
    "too many images": ("101 > 100", ask(user(*[image()] * 101)), ask(user(*[image()] * 100))),
    "csv in base64": ("'application/pdf'", ask(user(document(type="base64", media_type="text/csv"))), PLAIN),
    "csv as text": ("'text/plain'", ask(user(document(media_type="text/csv"))), ask(user(document()))),
    "document source": ("Input tag 'None'", ask(user({"type": "document", "source": {}})), PLAIN),
    "documents cited and not": (
        "on all `document` blocks",
        answered(result(content=[document(cited=True)]), document()),
        answered(result(content=[passage()]), document(), document()),
    ),
    "passages cited and not": (
        "on all `search_result` blocks",
        ask(user(passage(), passage(cited=False))),
        ask(user(passage(), passage())),
    ),
    "web citation": (
        "Could not find search result",
        citing(WEB, found=[SEARCH, FOUND]),
        citing(WEB, found=HITS),
    ),
    "document index": (
        "document_index: Invalid index 1",
        citing(IN_SECOND_DOCUMENT, document(True), passage()),
        citing(IN_SECOND_DOCUMENT, document(True), found=FETCHED),
    ),
    "passage index": (
        "search_result_index: Invalid index 1",
        citing(IN_SECOND_PASSAGE, document(True), passage()),
        citing(IN_SECOND_PASSAGE, passage(), passage()),
    ),
    "citation field": (
        "location.encrypted_index: Field required",
        citing({"type": WEB["type"]}),
        citing({"type": "new"}),
    ),
    "long name": ("at most 200", paired({"name": "n" * 201}), paired({"name": "n" * 200})),
    "server id": (
        "'^srvtoolu_",
        ask(user(), assistant(SEARCH | {"id": "call_1"}, FOUND | {"tool_use_id": "call_1"}), user()),
        ask(user(), assistant(SEARCH, FOUND), user()),
    ),
    "reference": (
        "Tool reference 'look' not found",
        answered(result(content=[REFERENCE])),
        answered(result(content=[REFERENCE])) | {"tools": [LOOK]},
    ),
    "reference from a search": (
        "Tool reference 'look' not found",
        ask(user(), assistant(*TOOLS_FOUND), user()),
        ask(user(), assistant(*TOOLS_FOUND), user(), tools=[LOOK]),
    ),
    "toolset": (
        "toolset_name: must match",
        paired({"toolset_name": "computer"}),
        paired({"toolset_name": "computer"}, toolset_name="computer"),
    ),
    "passages and text": (
        "all must be",
        paired({}, content=[passage(), text()]),
        paired({}, content=[passage()]),
    ),
    "image for code": (
        "may hold only text",
        paired(FROM_CODE, content=[image()]),
        paired({"caller": {"type": "direct"}}, content=[image()]),
    ),
    "marker's ttl": ("'5m' or '1h'", ask(user(text(cache_control={**MARKER, "ttl": "1d"}))), marked(1)),
    "marker's field": (
        "cache_control.for: Extra",
        ask(user(text(cache_control={**MARKER, "for": 1}))),
        marked(1),
    ),
    "tool's marker": ("tools.0.cache_control.type", ask(user(), tools=[LOOK | {"cache_control": {}}]), PLAIN),
    "request's marker": (
        "cache_control.type",
        ask(user(), cache_control={}),
        ask(user(), cache_control=HOUR),
    ),
    "deferred marker": (
        "both `defer_loading` and `cache_control`",
        ask(user(), tools=[TOOL | {"defer_loading": True}]),
        ask(user(), tools=[TOOL, LOOK | {"name": "more", "defer_loading": True}]),
    ),
    "marker order": (
        "must not come after",
        ask(user(text(cache_control=HOUR)), tools=[TOOL]),
        answered(result(content=[text(cache_control=HOUR)], cache_control=MARKER)),
    ),
    "automatic marker's order": (
        "must not come after",
        marked(1, cache_control=HOUR),
        marked(0, cache_control=HOUR),
    ),
    "two lifetimes on one block": (
        "same ttl",
        ask(user(text(cache_control=HOUR)), cache_control=MARKER),
        ask(user(text(cache_control=HOUR)), cache_control=HOUR),
    ),
    "signed summary late": (
        "must be the first block",
        ask(user(), assistant(SIGNED), user()),
        ask(assistant(SIGNED), user()),
    ),
    "signed summary and another": (
        "the only one with content",
        ask(assistant(SIGNED), user(), assistant(SUMMARY)),
        ask(user(), assistant(SUMMARY), user(), assistant(SUMMARY)),
    ),
    "user's summary": ("not permitted in `user`", ask(user(SUMMARY, text())), ask(user(SIGNED, text()))),
    "call before a fallback": (
        "`tool_use` block before the last `fallback`",
        ask(user(), assistant(FALLBACK, call(), FALLBACK), user(result())),
        ask(user(), assistant(text(), FALLBACK, call()), user(result())),
    ),
    "server call before a fallback": (
        "`server_tool_use` block before the last `fallback`",
        ask(user(), assistant(SEARCH, FALLBACK, call()), user(result())),
        ask(user(), assistant(SEARCH, FOUND, FALLBACK, call()), user(result())),
    ),
    "another provider's block": (
        "Input tag 'reasoning'",
        ask(user(), assistant({"type": "reasoning"}, text()), user()),
        ask(user(), assistant({"type": "hologram"}, text()), user()),
    ),
    "another provider's result": (
        "Input tag 'resource_link'",
        paired({}, content=[{"type": "resource_link"}]),
        paired({}, content=[{"type": "hologram"}]),
    ),
}

# These hold made-up signatures, which only the stateless check lets by.
THINKING_RULES = {
    "empty signature": (
        "Invalid `signature`",
        ask(user(), assistant({**THOUGHT, "signature": ""}, text()), user()),
        ask(user(), assistant(THOUGHT, text()), user()),
    ),
    "no signature": (
        "signature: Field required",
        ask(user(), assistant({"type": "thinking", "thinking": "Hm."}, text()), user()),
        ask(user(), assistant({**THOUGHT, "thinking": ""}, text()), user()),
    ),
    "marked thinking": (
        "thinking.cache_control: Extra inputs",
        ask(user(), assistant({**THOUGHT, "cache_control": MARKER}, text()), user()),
        ask(user(), assistant(THOUGHT, text(cache_control=MARKER)), user()),
    ),
    "thinking before a fallback": (
        "`thinking` block before the last `fallback`",
        ask(user(), assistant(THOUGHT, FALLBACK, text()), user()),
        ask(user(), assistant(FALLBACK, THOUGHT, call()), user(result()), thinking={"type": "enabled"}),
    ),
    "ends in thinking": (
        "final block in an assistant message cannot be `thinking`",
        ask(user(), assistant(THOUGHT), user()),
        ask(user(), assistant(THOUGHT), user(), assistant(), user()),
    ),
    "open turn without thinking": (
        "messages.1.content.0.type: Expected `thinking`",
        {**ROUND, "thinking": {"type": "enabled"}},
        ask(
            *(user(), assistant(THOUGHT, call()), user(result()), assistant(call("b")), user(result("b"))),
            thinking={"type": "enabled"},
        ),
    ),
    "thinking while disabled": (
        "When thinking is disabled",
        ask(user(), assistant(THOUGHT, call()), user(result()), thinking={"type": "disabled"}),
        ask(user(), assistant(THOUGHT, text()), user(), thinking={"type": "disabled"}),
    ),
}

# These are for a model that takes prefill and system messages.
LENIENT_RULES = {
    "prefill ends in a space": (
        "trailing whitespace",
        ask(user(), assistant(text("It is "))),
        ask(user(), assistant(text("It is"))),
    ),
    "prefill ends in a call": (
        "ids were found without",
        ask(user(), assistant(call())),
        ask(user(), {"role": "assistant", "content": ""}),
    ),
    "change of an unknown tool": (
        "tool 'look' is not defined",
        ask(user(), change("removal", type="tool_reference", name="look")),
        ask(
            user(),
            change("addition", type="tool_definition", definition=LOOK),
            change("removal", type="tool_reference", name="look"),
        ),
    ),
    "change of an unknown server": (
        "MCP server 'docs' is not defined",
        ask(user(), change("addition", type="mcp_toolset_reference", server_name="docs")),
        ask(
            user(),
            change("addition", type="mcp_toolset_reference", server_name="docs"),
            tools=[{"type": "mcp_toolset", "mcp_server_name": "docs"}],
        ),
    ),
    "system first": ("first message", ask(system(), user()), ask(user(), system(), system())),
    "system after the assistant": (
        "must follow a user turn",
        ask(user(), assistant(), system()),
        ask(user(), assistant(SEARCH, FOUND), system()),
    ),
    "system before the user": (
        "followed by an assistant turn",
        ask(user(), system(), user()),
        ask(user(), system(), assistant(), user()),
    ),
}


def send(api, request):
    return api.client().messages.create(model="m", max_tokens=9, messages=[], extra_body=request)


def assert_refused(api, request, error):
    with pytest.raises(anthropic.BadRequestError) as caught:
        send(api, request)
    assert error in api.refusals[-1]
    body = caught.value.body["error"]
    assert (body["type"], body["message"]) == ("invalid_request_error", api.refusals[-1])


@pytest.mark.parametrize("name", [*RULES, *LENIENT_RULES])
def test_a_rule_refuses_a_bad_request_and_accepts_its_twin(name):
    error, bad, good = (RULES | LENIENT_RULES)[name]
    options = {"prefill": name in LENIENT_RULES, "system_messages": name in LENIENT_RULES}
    assert error in check_request(bad, **options)[0]
    assert check_request(good, **options) == []
    with StandIn(**options) as api:
        assert_refused(api, bad, error)
        assert send(api, good).stop_reason == "end_turn"


@pytest.mark.parametrize("name", THINKING_RULES)
def test_a_thinking_rule_refuses_a_bad_request_and_accepts_its_twin(name):
    error, bad, good = THINKING_RULES[name]
    assert check_request(good) == []
    with StandIn() as api:
        assert_refused(api, bad, error)
        assert check_request(bad) == api.refusals


def test_every_broken_rule_is_listed():
    assert len(check_request(ask(assistant(text("")), user(result()), assistant()))) == 4


@pytest.mark.parametrize("value", ["\ud83d", float("nan"), b"bytes"])
def test_what_json_cannot_carry_is_refused(value):
    [error] = check_request(ask(user(), assistant(call(input={"x": value})), user(result())))
    assert "not valid JSON" in error
    assert check_request(ask(user(), assistant(call(input={"x": "😀"})), user(result()))) == []


@pytest.mark.long
def test_size_limits():
    assert "at most 100000" in check_request(ask(*[user()] * 100_001))[0]
    assert check_request(ask(*[user()] * 100_000)) == []
    png = base64.b64decode(encoded())
    limit = 10 * 2**20 // 4 * 3
    assert (
        "exceeds 10 MB" in check_request(ask(user(image(base64.b64encode(png.ljust(limit + 1)).decode()))))[0]
    )
    assert check_request(ask(user(image(base64.b64encode(png.ljust(limit)).decode())))) == []
    with StandIn() as api, pytest.raises(anthropic.APIStatusError) as caught:
        send(api, ask(user(text("x" * 2**25))))
    assert (caught.value.status_code, caught.value.body["error"]["type"]) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("GIF", {}),
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("WEBP", {"mode": "RGBA"}),
    ],
)
def test_image_headers_are_read(format, options):
    data = encoded(301, 17, format, **options)
    assert read_header(data) == (f"image/{format.lower()}", 301, 17)
    assert read_header(data[:12]) is None


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_a_mangled_request_is_judged_without_a_crash_or_a_change():
    rng = random.Random(0)
    originals = [json.dumps(good) for _, _, good in (RULES | THINKING_RULES | LENIENT_RULES).values()]
    verdicts = set()
    for _ in range(3000):
        request = json.loads(rng.choice(originals))
        holder, key = rng.choice(list(slots(request)))
        holder[key] = rng.choice([None, 1, True, "", "x", [], {}, [None], [{}], {"type": []}, "tool_result"])
        before = copy.deepcopy(request)
        verdicts.add(bool(check_request(request, prefill=True, system_messages=True)))
        assert request == before
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("table", "tag", "unions"),
    [
        (BLOCKS, "type", (ContentBlockParam, BetaContentBlockParam, BetaResultContent)),
        (CITATIONS, "type", (TextCitationParam, BetaTextCitationParam)),
        (MESSAGES, "role", (MessageParam, BetaMessageParam)),
    ],
)
def test_the_field_tables_match_the_sdk(table, tag, unions):
    allowed, required = {}, {}
    for param in (param for union in unions for param in typing.get_args(union)):
        if not (isinstance(param, type) and issubclass(param, dict)):  # The unions hold response models too.
            continue
        [name] = typing.get_args(typing.get_type_hints(param)[tag])
        hints = typing.get_type_hints(param, include_extras=True)
        needed = {field for field, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        allowed[name] = allowed.get(name, set()) | set(hints)
        required[name] = required.get(name, needed) & needed
    assert {name: {tag, *shape.required, *shape.optional} for name, shape in table.items()} == allowed
    assert {name: {tag, *shape.required} for name, shape in table.items()} == required


def test_no_type_is_both_foreign_and_the_apis_own():
    assert FOREIGN_BLOCKS.isdisjoint(BLOCKS)


def test_the_judge_shares_no_code_with_what_it_judges():
    imported, pending = set(), ["memstore.testing._server"]
    while pending:
        path = Path(memstore.testing.__file__).with_name(pending.pop().rpartition(".")[2] + ".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = {node.module} if isinstance(node, ast.ImportFrom) else {a.name for a in node.names}
                pending += [name for name in names - imported if name.startswith("memstore.testing.")]
                imported |= names
    outside = {name.partition(".")[0] for name in imported if not name.startswith("memstore.testing.")}
    assert outside - sys.stdlib_module_names == {"anthropic"}


@pytest.mark.skipif("MEMSTORE_TEST_DATA" not in os.environ, reason="MEMSTORE_TEST_DATA is not set")
def test_requests_that_the_real_api_accepted_pass():
    with Path(os.environ["MEMSTORE_TEST_DATA"], "recorded.jsonl").open() as file:
        rows = [json.loads(line) for line in file]
    refused = [
        n
        for n, row in enumerate(rows)
        if row["status"] == 200
        and check_request(row["request"] | row["params"], prefill=True, system_messages=True)
    ]
    # Stricter on purpose: a reused id (44, 45), the assistant first (146), blank text (241, 328).
    assert refused == [44, 45, 146, 241, 328]
