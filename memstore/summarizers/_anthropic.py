"""Summaries written by Claude."""

from functools import partial
from typing import Any

from memstore._errors import InvalidArgument
from memstore.summarizers._protocol import SummaryReply, SummaryRequest, output_limit
from memstore.summarizers._sdk import SdkSummarizer

_DEFAULT_MODEL = "claude-haiku-5-5"


class AnthropicSummarizer(SdkSummarizer):
    """Summarises with a Claude model, through the anthropic SDK.

    `client` is any of the SDK's blocking clients, such as `AnthropicBedrock`. Without one, a client
    is made from the other arguments and the SDK's usual credentials, anew in each process.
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
        super().__init__(model or _DEFAULT_MODEL, client, partial(_new_client, base_url, api_key), timeout)

    def _ask(self, client: Any, request: SummaryRequest) -> SummaryReply:
        reply = client.messages.create(
            model=self.model,
            max_tokens=output_limit(request),
            system=request.instructions,
            messages=[{"role": "user", "content": request.prompt()}],
        )
        usage = reply.usage
        return SummaryReply(
            text="".join(block.text for block in reply.content if block.type == "text"),
            model=reply.model,
            input_tokens=(usage.input_tokens or 0)
            + (usage.cache_creation_input_tokens or 0)
            + (usage.cache_read_input_tokens or 0),
            output_tokens=usage.output_tokens,
            stop_reason=reply.stop_reason,
            cache_read_tokens=usage.cache_read_input_tokens or 0,
            cache_write_tokens=usage.cache_creation_input_tokens or 0,
        )


def _new_client(base_url: str | None, api_key: str | None) -> Any:
    import anthropic  # Slow to import, and agents that only append never need it.

    try:
        client = anthropic.Anthropic(base_url=base_url, api_key=api_key)
    except anthropic.AnthropicError as error:
        raise _no_credentials(f"the Anthropic credentials cannot be loaded ({error})") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise _no_credentials("there are no Anthropic credentials")
    return client


def _no_credentials(problem: str) -> InvalidArgument:
    return InvalidArgument(
        f"{problem}: set ANTHROPIC_API_KEY, or use another provider by `--summarizer openai`, or no model by "
        '`--summarizer extractive` (in Python, summarizer="extractive")'
    )
