"""A stand-in for the Messages API that refuses what the real one refuses."""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from memstore.testing._cache import PromptCache
from memstore.testing._http import Exchange, Listener
from memstore.testing._refusals import BlockRule, BrokenRule, Refusal
from memstore.testing._reply import (
    Content,
    Reply,
    as_reply,
    as_summary,
    error_body,
    message_body,
    stream_events,
)
from memstore.testing._rules import TOO_LARGE, form_errors, history_errors
from memstore.testing._schema import Json
from memstore.testing._signing import Prefix, fingerprint
from memstore.testing._usage import INPUT_FIELDS, input_usage, request_tokens

if TYPE_CHECKING:
    import anthropic

_API_KEY = "stand-in-key"
_log = logging.getLogger("memstore.testing")


class StandIn:
    """A Messages API on 127.0.0.1 for tests, plain and streaming, served inside a `with` block.

        with StandIn() as api:
            api.script("Hello.", Reply(status=529))
            run_my_agent(api.client())
            assert api.refusals == []

    It refuses what `check_request` does, and prompts over `context_window` (at about four characters
    a token). It also refuses thinking whose signature does not match its text, the conversation before
    it or the model; all Claude models count as one. Any model name and key will do, and `max_tokens`
    does not shorten a reply.

    It keeps a prompt cache by the documented rules, and each reply's `usage` says what the request
    read from it and wrote to it.

    Args:
        respond: Makes the reply to a request's body when the script is empty. It is called from
            several threads. If it raises, the error is logged and the client gets a 500.
        delay: Seconds to wait before each reply.
        context_window: The most input tokens that a request may have. From a million up, a request
            may have 600 PDF pages instead of 100.
        prefill: Whether the model takes a final assistant message.
        system_messages: Whether it takes `system` messages inside the history.

    Attributes:
        requests: The body of every request to `/v1/messages`, refused or not, in order of arrival.
        refusals: The error text of every request that broke a rule. These use up no scripted reply.
        peak_concurrency: The most requests to `/v1/messages` that were in flight at once.
    """

    def __init__(
        self,
        respond: Callable[[dict[str, Any]], Reply | Content] | None = None,
        *,
        delay: float = 0.0,
        context_window: int = 200_000,
        prefill: bool = False,
        system_messages: bool = False,
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        self.refusals: list[str] = []
        self.peak_concurrency = 0
        self._respond = respond or (lambda _: Reply())
        self._delay = delay
        self._context_window = context_window
        self._history_errors = partial(
            history_errors, prefill=prefill, system_messages=system_messages, context_window=context_window
        )
        self._rules: list[BlockRule] = []
        self._cache = PromptCache()
        self._script: deque[Reply] = deque()
        self._paused: set[str] = set()
        self._in_flight = 0
        self._lock = threading.Lock()
        self._listener: Listener | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._listener is not None:
            raise RuntimeError("this StandIn is already serving; make another for a second server")
        self._listener = Listener(self._answer)
        self._cleanup.callback(self._listener.close)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._listener = None
        self._cleanup.close()

    @property
    def url(self) -> str:
        """The base URL to give a client."""
        if self._listener is None:
            raise RuntimeError("this StandIn is not serving; use it inside `with StandIn() as api:`")
        return f"http://127.0.0.1:{self._listener.server_address[1]}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that aim a subprocess's SDK at this server."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": _API_KEY}

    def client(self) -> "anthropic.Anthropic":
        """A new SDK client for this server, which does not retry. It is closed with the server."""
        import anthropic  # Slow to import, and `check_request` has no need of it.

        client = anthropic.Anthropic(base_url=self.url, api_key=_API_KEY, max_retries=0)
        return self._cleanup.enter_context(client)

    def async_client(self) -> "anthropic.AsyncAnthropic":
        """The same for asyncio. Close it in its own event loop, with `async with`."""
        import anthropic

        return anthropic.AsyncAnthropic(base_url=self.url, api_key=_API_KEY, max_retries=0)

    def script(self, *replies: Reply | Content) -> None:
        """Queue replies, one for each accepted request, to be used before `respond`."""
        self._script.extend([as_reply(reply) for reply in replies])

    def refuse_blocks(
        self,
        matches: Callable[[dict[str, Any]], object],
        error: str = "This block is not accepted.",
        *,
        error_code: str | None = None,
    ) -> None:
        """From now on, give a 400 to every request with a block for which `matches` is true.

            api.refuse_blocks(lambda block: block["type"] == "image", error_code="media_download_failed")

        `matches` sees every block, also those inside a tool result. The error's text starts with the
        path of the first match. With an `error_code`, `details.paths` lists all of them instead.
        """
        self._rules.append(BlockRule(matches, error, error_code))

    def advance_clock(self, seconds: float) -> None:
        """Age the prompt cache by this much, without waiting."""
        self._cache.advance_clock(seconds)

    def _answer(self, exchange: Exchange, body: bytes) -> None:
        route = exchange.path.partition("?")[0]
        try:
            if route == "/v1/messages":
                self._create(exchange, _decode(body))
            elif route == "/v1/messages/count_tokens":
                request = _decode(body)
                self._admit(request, required=("model",))
                exchange.send_json(200, {"input_tokens": request_tokens(request)})
            else:
                _fail(exchange, Reply(status=404, error=f"The stand-in does not serve {route}"))
        except Refusal as refusal:
            text = str(refusal)
            self.refusals.append(text)
            _fail(
                exchange, Reply(status=413 if text == TOO_LARGE else 400, error=text, details=refusal.details)
            )
        except BrokenRule as error:
            _log.exception("The stand-in could not judge a request")
            _fail(exchange, Reply(status=500, error=str(error)))

    def _create(self, exchange: Exchange, request: Json) -> None:
        with self._tracking(request):
            reply, message = self._compose(request)
            exchange.wait(self._delay if reply.delay is None else reply.delay)
            events = list(stream_events(message)) if message and request.get("stream") else []
            if events:
                exchange.start_stream()
                for event in events[: len(events) // 2 if reply.disconnect else -1]:
                    exchange.send_event(event)
                    exchange.wait(reply.chunk_delay)
        # The end goes out after the count has dropped, or a client's next request could overlap this one.
        if reply.disconnect:
            exchange.drop()
        elif events:
            exchange.send_event(events[-1], last=True)
        elif message:
            exchange.send_json(200, message)
        else:
            _fail(exchange, reply)

    @contextmanager
    def _tracking(self, request: Json) -> Iterator[None]:
        with self._lock:
            self.requests.append(request)
            self._in_flight += 1
            self.peak_concurrency = max(self.peak_concurrency, self._in_flight)
        try:
            yield
        finally:
            with self._lock:
                self._in_flight -= 1

    def _admit(self, request: Json, required: tuple[str, ...]) -> Prefix:
        if request.get("thread"):
            raise Refusal("thread: the stand-in holds no threads; give the tool runner `thread=False`")
        _refuse([f"{name}: Field required" for name in required if name not in request])
        _refuse(form_errors(request))
        final = request["messages"][-1]
        resumed = final["role"] == "assistant" and fingerprint(final["content"]) in self._paused
        _refuse(self._history_errors(request, resumed=resumed))
        prefix = Prefix(request)
        _refuse(prefix.errors)
        for rule in self._rules:
            _refuse(list(rule.errors(request)))
        return prefix

    def _compose(self, request: Json) -> tuple[Reply, Json | None]:
        """The reply to a request and, unless that is an error, its message."""
        prefix = self._admit(request, required=("model", "max_tokens"))
        tokens = request_tokens(request)
        if tokens > self._context_window:
            raise Refusal(f"prompt is too long: {tokens} tokens > {self._context_window} maximum")
        with self._lock:
            scripted = self._script.popleft() if self._script else None
        try:
            reply = scripted or as_reply(self._respond(request))
            if reply.status != 200:
                return reply, None
            reply = as_summary(reply) if request.get("compaction") else reply
            usage = (
                self._cache.serve(request)
                if INPUT_FIELDS.isdisjoint(reply.usage or ())
                else input_usage(tokens)
            )
            message = message_body(reply, model=request["model"], prefix=prefix, usage=usage)
        except Exception as error:
            _log.exception("The stand-in could not make its reply")
            return Reply(status=500, error=f"The stand-in could not make its reply: {error!r}"), None
        if reply.stop_reason == "pause_turn":
            self._paused.add(fingerprint(message["content"]))
        return reply, message


def _decode(body: bytes) -> Json:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The request body is not valid JSON: {error}") from error
    if not isinstance(request, dict):
        raise Refusal("The request body must be a JSON object")
    return request


def _refuse(errors: list[str]) -> None:
    if errors:
        raise Refusal(*errors)


def _fail(exchange: Exchange, reply: Reply) -> None:
    headers = {} if reply.retry_after is None else {"Retry-After": f"{reply.retry_after:g}"}
    exchange.send_json(reply.status, error_body(reply), headers)
