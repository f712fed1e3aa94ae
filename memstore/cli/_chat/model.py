"""The client for Claude, and its failures in words."""

from typing import TYPE_CHECKING

import anthropic

from memstore._errors import InvalidArgument, MemStoreError
from memstore.cli._chat.screen import preview

if TYPE_CHECKING:
    from memstore._settings import Settings

_FIXES = {401: "check ANTHROPIC_API_KEY", 404: "check --model and ANTHROPIC_BASE_URL"}


class ModelError(MemStoreError):
    """The model gave no usable reply."""


def make_client(settings: "Settings") -> anthropic.Anthropic:
    key = settings.anthropic_api_key
    fix = "set ANTHROPIC_API_KEY, in the environment or in .env"
    try:
        client = anthropic.Anthropic(
            base_url=settings.anthropic_base_url, api_key=key.get_secret_value() if key else None
        )
    except anthropic.AnthropicError as error:
        raise InvalidArgument(f"the Anthropic credentials cannot be loaded ({error}): {fix}") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise InvalidArgument(f"there are no Anthropic credentials: {fix}")
    return client


def explain(error: Exception) -> ModelError:
    if isinstance(error, anthropic.APIStatusError):
        detail = error.body.get("error") if isinstance(error.body, dict) else None
        said = preview(str(detail.get("message")) if isinstance(detail, dict) else error.message, 300)
        status = error.status_code
        what = "broke off its reply" if status == 200 else f"answered {status}"
        fix = f"; {_FIXES[status]}" if status in _FIXES else ""
        return ModelError(f"the model's API {what} ({said}){fix}")
    if isinstance(error, anthropic.APIConnectionError):
        return ModelError(
            "the connection to the model's API failed; check the network and ANTHROPIC_BASE_URL"
        )
    # The SDK does not wrap what goes wrong in mid-stream.
    return ModelError(f"the model's reply broke off ({type(error).__name__})")
