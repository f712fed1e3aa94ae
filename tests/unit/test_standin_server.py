"""The stand-in as the real SDK sees it."""

import asyncio
import base64
import http.client
import io
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
from PIL import Image

from memstore.testing import Reply, StandIn

HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "m", "max_tokens": 9, "messages": HI}
FOREVER = 3600
MIXED = [
    {"type": "thinking", "thinking": "The weather is a matter for the tool."},
    {"type": "redacted_thinking"},
    {"type": "text", "text": "Сейчас посмотрю, 请稍等 😀\u2028\n\nOne moment."},
    {"type": "tool_use", "name": "weather", "input": {"city": "Санкт-Петербург", "days": [1, 2]}},
]


@pytest.fixture
def api():
    with StandIn() as api:
        yield api


def test_the_script_is_used_before_respond():
    with StandIn(lambda request: request["messages"][0]["content"] + "!") as api:
        api.script("one", [{"type": "text", "text": "two"}], Reply("three", stop_reason="max_tokens"))
        with pytest.raises(anthropic.BadRequestError):
            api.client().messages.create(**ASK | {"messages": []})
        replies = [api.client().messages.create(**ASK) for _ in range(4)]
    assert [reply.content[0].text for reply in replies] == ["one", "two", "three", "Hi!"]
    assert [reply.stop_reason for reply in replies] == ["end_turn", "end_turn", "max_tokens", "end_turn"]
    assert api.requests == [ASK | {"messages": []}, ASK, ASK, ASK, ASK]
    assert api.refusals == ["messages: at least one message is required"]
    assert api.peak_concurrency == 1


def test_a_reused_reply_gives_new_call_ids(api):
    api.script(*[Reply(MIXED)] * 2)
    first, second = (api.client().messages.create(**ASK) for _ in range(2))
    assert first.stop_reason == "tool_use"
    assert first.content[-1].id != second.content[-1].id
    assert "id" not in MIXED[-1]


def test_a_stream_adds_up_to_the_plain_reply_and_can_be_sent_back(api):
    api.script(*[[*MIXED[:-1], MIXED[-1] | {"id": "a"}]] * 2)
    client = api.client()
    plain = client.messages.create(**ASK)
    with client.messages.stream(**ASK) as stream:
        deltas = {event.delta.type for event in stream if event.type == "content_block_delta"}
        streamed = stream.get_final_message()
    assert deltas == {"text_delta", "thinking_delta", "signature_delta", "input_json_delta"}
    assert [block.to_dict() for block in streamed.content] == [block.to_dict() for block in plain.content]
    assert (streamed.usage, streamed.stop_reason) == (plain.usage, "tool_use")
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}
    history = [*HI, {"role": "assistant", "content": streamed.content}, result]
    assert client.messages.create(**ASK | {"messages": history}).stop_reason == "end_turn"


def test_the_async_client(api):
    async def talk():
        async with api.async_client() as client:
            plain = await client.messages.create(**ASK)
            async with client.messages.stream(**ASK) as stream:
                streamed = await stream.get_final_text()
            with pytest.raises(anthropic.BadRequestError, match="at least one message"):
                await client.messages.create(**ASK | {"messages": []})
        return plain.content[0].text, streamed

    api.script("one", Reply("two", chunk_delay=0.001))
    assert asyncio.run(talk()) == ("one", "two")


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner(api, stream):
    @anthropic.beta_tool
    def weather(city: str, days: list[int]) -> str:
        """Give the forecast."""
        return f"Rain in {city}"

    api.script(MIXED, "Take a coat.")
    runner = api.client().beta.messages.tool_runner(**ASK, tools=[weather], thread=False, stream=stream)
    assert runner.until_done().content[0].text == "Take a coat."
    assert api.requests[1]["messages"][-1]["content"][0]["content"] == "Rain in Санкт-Петербург"
    with pytest.raises(anthropic.BadRequestError, match="thread=False"):
        api.client().beta.messages.tool_runner(**ASK, tools=[weather], stream=stream).until_done()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "exception", "kind"),
    [
        (400, anthropic.BadRequestError, "invalid_request_error"),
        (401, anthropic.AuthenticationError, "authentication_error"),
        (429, anthropic.RateLimitError, "rate_limit_error"),
        (500, anthropic.InternalServerError, "api_error"),
        (503, anthropic.InternalServerError, "api_error"),
        (529, anthropic.OverloadedError, "overloaded_error"),
    ],
)
def test_scripted_errors(api, status, exception, kind, stream):
    api.script(Reply(status=status, error="No.", retry_after=7))
    with pytest.raises(exception) as caught:
        api.client().messages.create(**ASK, stream=stream)
    assert caught.value.body == {"type": "error", "error": {"type": kind, "message": "No."}}
    assert caught.value.response.headers["retry-after"] == "7"
    assert api.refusals == []


def test_a_scripted_error_with_details(api):
    details = {"error_code": "media_download_failed", "paths": ["messages.0.content.0"]}
    api.script(Reply(status=400, details=details))
    with pytest.raises(anthropic.BadRequestError) as caught:
        api.client().messages.create(**ASK)
    assert (caught.value.error_code, caught.value.details.paths) == tuple(details.values())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (None, {"message": "messages.2.content.0.tool_result.content.1: No."}),
        (
            "x",
            {
                "message": "No.",
                "details": {
                    "error_code": "x",
                    "paths": ["messages.2.content.0.content.1", "messages.3.content.0"],
                },
            },
        ),
    ],
)
def test_a_rule_of_ones_own(api, code, expected):
    api.refuse_blocks(lambda block: block.get("text") == "Bad", "No.", error_code=code)
    content = [{"type": "text", "text": "Good"}, {"type": "text", "text": "Bad"}]
    history = [
        *HI,
        {"role": "assistant", "content": [MIXED[-1] | {"id": "a"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": content}]},
        {"role": "user", "content": "Bad"},
    ]
    with pytest.raises(anthropic.BadRequestError) as caught:
        api.client().messages.create(**ASK | {"messages": history})
    assert caught.value.body["error"] == {"type": "invalid_request_error", **expected}
    assert api.client().messages.create(**ASK).stop_reason == "end_turn"
    assert api.refusals == [expected["message"]]


def test_a_failing_rule_is_reported(api):
    api.refuse_blocks(lambda block: block["source"])
    with pytest.raises(anthropic.InternalServerError, match=r"KeyError.*source.* at messages\.0\.content\.0"):
        api.client().messages.create(**ASK)


def test_a_dropped_connection(api):
    api.script(Reply(disconnect=True), Reply("word " * 50, disconnect=True), "Back.")
    client = api.client()
    with pytest.raises(anthropic.APIConnectionError):
        client.messages.create(**ASK)
    received = []
    dropped = (anthropic.APIConnectionError, httpx2.RemoteProtocolError)
    with pytest.raises(dropped), client.messages.stream(**ASK) as stream:
        received.extend(stream.text_stream)
    assert 0 < len("".join(received)) < 250
    assert client.messages.create(**ASK).content[0].text == "Back."


def test_delays_hold_a_reply_back():
    with StandIn(delay=FOREVER) as api:
        api.script(Reply("Now.", delay=0), Reply(delay=0, chunk_delay=FOREVER))
        client = api.client()
        assert client.messages.create(**ASK).content[0].text == "Now."
        events = client.messages.create(**ASK, stream=True, timeout=1)
        assert next(events).type == "message_start"
        with pytest.raises((anthropic.APITimeoutError, httpx2.ReadTimeout)):
            next(events)
        with pytest.raises(anthropic.APITimeoutError):
            client.messages.create(**ASK, timeout=0.1)


def test_closing_cuts_a_delayed_request_short():
    arrived = threading.Event()

    def respond(request):
        arrived.set()
        return Reply(delay=FOREVER)

    with ThreadPoolExecutor(1) as pool, StandIn(respond) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key="any", max_retries=0)
        pending = pool.submit(client.messages.create, **ASK)
        assert arrived.wait(60)
    with client:
        assert isinstance(pending.exception(), anthropic.APIConnectionError)


def test_many_requests_are_served_at_once():
    everyone = threading.Barrier(96, timeout=60)

    async def crowd():
        async with api.async_client() as client:
            return await asyncio.gather(*(client.messages.create(**ASK) for _ in range(96)))

    with StandIn(lambda request: str(everyone.wait())) as api:
        replies = asyncio.run(crowd())
    assert {int(reply.content[0].text) for reply in replies} == set(range(96))
    assert api.peak_concurrency == 96


def test_usage_and_the_context_window():
    with StandIn(context_window=100) as api:
        client = api.client()
        fits, too_long = ([{"role": "user", "content": "x" * length}] for length in (400, 401))
        api.script("x" * 40, Reply(usage={"cache_read_input_tokens": 900}))
        usage = client.messages.create(**ASK | {"messages": fits}).usage
        assert (usage.input_tokens, usage.output_tokens) == (100, 10)
        usage = client.messages.create(**ASK).usage
        assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, 900)
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 101 tokens > 100 maximum"):
            client.messages.create(**ASK | {"messages": too_long})
        assert client.messages.count_tokens(model="m", messages=too_long, system="x" * 8).input_tokens == 103
        assert len(api.requests) == 3


@pytest.mark.parametrize(("size", "tokens"), [((280, 57), 30), ((2000, 2000), 1568)])
def test_an_image_costs_its_area(api, size, tokens):
    file = io.BytesIO()
    Image.new("1", size).save(file, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}
    messages = [{"role": "user", "content": [{"type": "image", "source": source}]}]
    assert api.client().messages.count_tokens(model="m", messages=messages).input_tokens == tokens


@pytest.mark.parametrize("stop_reason", ["pause_turn", "end_turn"])
def test_only_a_paused_reply_may_come_last(api, stop_reason):
    api.script(Reply([MIXED[0], {"type": "text", "text": "So far: "}], stop_reason=stop_reason), "Done.")
    client = api.client()
    request = ASK | {
        "messages": [*HI, {"role": "assistant", "content": client.messages.create(**ASK).content}]
    }
    if stop_reason == "pause_turn":
        assert client.messages.create(**request).content[0].text == "Done."
    else:
        with pytest.raises(anthropic.BadRequestError, match="prefill"):
            client.messages.create(**request)


def test_env_aims_a_subprocess_here(api):
    api.script("From afar.")
    code = (
        "import anthropic, os; client = anthropic.Anthropic(base_url=os.environ['ANTHROPIC_BASE_URL']);"
        f"print(client.messages.create(**{ASK}).content[0].text)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=api.env, text=True) == "From afar.\n"


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("/v1/messages", "{", 400, "not valid JSON"),
        ("/v1/messages", "[]", 400, "JSON object"),
        ("/v1/messages", json.dumps({"model": "m", "messages": HI}), 400, "max_tokens: Field required"),
        ("/v1/messages", json.dumps(ASK | {"system": "\ud83d"}), 400, "no low surrogate"),
        ("/v1/complete", "{}", 404, "/v1/complete"),
    ],
)
def test_requests_that_the_sdk_would_not_send(api, path, body, status, error):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    connection.request("POST", path, body)
    response = connection.getresponse()
    assert response.status == status
    assert error in json.load(response)["error"]["message"]
    connection.close()


def test_a_failing_respond_is_reported(caplog):
    with (
        StandIn(lambda request: request["missing"]) as api,
        pytest.raises(anthropic.InternalServerError) as caught,
    ):
        api.client().messages.create(**ASK)
    assert "KeyError('missing')" in caught.value.body["error"]["message"]
    assert caplog.records[-1].exc_info[0] is KeyError


def test_misuse_is_named(api):
    with pytest.raises(RuntimeError, match="not serving"):
        StandIn().client()
    with pytest.raises(RuntimeError, match="already serving"), api:
        pass
    with pytest.raises(TypeError, match="list of dicts"):
        api.script({"type": "text", "text": "Hi"})
    with pytest.raises(ValueError, match="give a status"):
        Reply(error="No.")
    with pytest.raises(ValueError, match="not 302"):
        Reply(status=302)
