"""Summaries written by any model behind a Chat Completions endpoint."""

import os
import re
from functools import partial
from typing import Any

from memstore._checks import require_extra
from memstore._errors import InvalidArgument, InvalidMessage, Outage
from memstore._formats.chat import split_completion
from memstore._messages.text import reply_text
from memstore._messages.validate import to_json
from memstore._sessions.spending import token_counts
from memstore.summarizers._protocol import SummaryReply, SummaryRequest, output_limit
from memstore.summarizers._sdk import SdkSummarizer

_DEFAULT_MODEL = "gpt-5.4-mini"
_OPENAI = "https://api.openai.com/v1"  # The SDK would take an empty variable for an address.
_NEWER_LIMIT = "max_completion_tokens"
# A server that does not parse a model's thinking leaves it in the text. The template may have opened the tag.
_THINKING = re.compile(r"\A\s*+<think>.*?</think>|\A(?!\s*+#).*?^</think>$", re.S | re.M)


class OpenAISummarizer(SdkSummarizer):
    """Summarises through the openai SDK, with OpenAI or a compatible server: Ollama, vLLM, llama.cpp.

    `client` is any of the SDK's blocking clients, such as `AzureOpenAI`. Without one, a client is made from
    the other arguments and the SDK's usual variables. With a `base_url`, the key is optional.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        client: Any = None,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
    ) -> None:
        require_extra("openai", "the openai summariser", "openai")
        super().__init__(model or _DEFAULT_MODEL, client, partial(_new_client, base_url, api_key), timeout)
        # OpenAI's reasoning models refuse the older name, and Ollama reads no other.
        self._limit_name = _NEWER_LIMIT if self._scope().endswith("api.openai.com") else "max_tokens"

    def _ask(self, client: Any, request: SummaryRequest) -> SummaryReply:
        import openai

        messages = [
            {"role": "system", "content": request.instructions},
            {"role": "user", "content": request.prompt()},
        ]
        limit = {self._limit_name: output_limit(request)}
        try:
            return _reply(client.chat.completions.create(model=self.model, messages=messages, **limit))
        except openai.BadRequestError as error:
            if _NEWER_LIMIT in limit or "nsupported" not in str(error) or _NEWER_LIMIT not in str(error):
                raise
        self._limit_name = _NEWER_LIMIT  # OpenAI is behind this address too.
        return self._ask(client, request)


def _reply(completion: Any) -> SummaryReply:
    try:
        fields = to_json(completion, "the answer")[0]
        message, about = split_completion(fields if isinstance(fields, dict) else {}, "the answer")
    except InvalidMessage:  # Gateways answer 200 when the model behind them has failed.
        raise Outage(
            "the model's API answered with no completion; check the base URL", retry_after=0
        ) from None
    fresh, output, read, written = token_counts(about.get("usage", {}))
    return SummaryReply(
        text=_THINKING.sub("", reply_text(message), count=1),
        model=about.get("model"),
        input_tokens=fresh + read + written,
        output_tokens=output,
        stop_reason="refusal" if message.get("refusal") else about["stop_reason"],
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _new_client(base_url: str | None, api_key: str | None) -> Any:
    import openai  # Slow to import, and agents that only append never need it.

    base_url, api_key = (
        base_url or os.environ.get("OPENAI_BASE_URL"),
        api_key or os.environ.get("OPENAI_API_KEY"),
    )
    if not (base_url or api_key):
        raise InvalidArgument(
            "there are no OpenAI credentials: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own"
        )
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise InvalidArgument(
            "OPENAI_BASE_URL must start with http:// or https://, as http://localhost:11434/v1"
        )
    return openai.OpenAI(base_url=base_url or _OPENAI, api_key=api_key or "unused")
