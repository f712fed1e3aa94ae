"""What the summarisers that call an SDK share: a client for each process, and the meaning of its errors.

The anthropic and openai SDKs have the same clients and the same classes of error.
"""

import importlib
import re
import sys
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from memstore._errors import InvalidArgument, Outage, RateLimited, SpendLimit, SummaryError
from memstore._forks import PerProcess
from memstore.summarizers._protocol import (
    Refused,
    SummaryReply,
    SummaryRequest,
    reported_number,
    reported_wait,
)

# A tier's cap is a 429 that has one of these codes, or says not to retry. A limit that the customer set,
# and empty credit, are a 400 that only its words tell apart.
_SPEND_CODES = re.compile("spend_limit|billing|insufficient_quota")
_SPEND_WORDS = re.compile(r"reached your .{0,40}usage limit|credit balance|spend(ing)? (limit|cap)", re.I)
# So are a filter's verdict and a complaint about the one message that is sent.
_CONTENT_WORDS = re.compile(
    r"\b(?:content|messages\.\d|usage polic|filter|safety|guardrail|moderat|flagged|blocked|harmful|refus)",
    re.I,
)
_TOO_LARGE = re.compile(
    r"too long|context[ _](limit|size|length|window)|maximum model length|input token count", re.I
)
_OVER_THE_RATE = "Request too large"  # OpenAI's 429 for a request that no wait would let through.


class SdkSummarizer:
    def __init__(self, model: str, client: Any, new_client: Callable[[], Any], timeout: float) -> None:
        if type(client).__name__.startswith("Async"):
            raise InvalidArgument(
                f"give {type(self).__name__} a blocking client; it is run off the event loop"
            )

        def connect() -> Any:
            # memstore does the retrying, so that a pause holds neither a thread nor the session's lock.
            return (new_client() if client is None else client).with_options(max_retries=0, timeout=timeout)

        self.model = model
        self._client = PerProcess(connect)

    def _scope(self) -> str:
        url = getattr(self._client.get(), "base_url", None)
        return f"{self.model} at {url.netloc.decode()}" if hasattr(url, "netloc") and url else self.model

    def _ask(self, client: Any, request: SummaryRequest) -> SummaryReply:
        raise NotImplementedError

    def __call__(self, request: SummaryRequest) -> SummaryReply:
        try:
            return self._ask(self._client.get(), request)
        except Exception as error:
            if (failure := from_sdk(error)) is None:
                raise
            raise failure from failure.__cause__


def from_sdk(error: Exception) -> SummaryError | None:
    """What an error of either SDK's asks for. None for any other error."""
    for name in {"anthropic", "openai"} & sys.modules.keys():
        sdk = importlib.import_module(name)  # Waits if another thread is still importing it.
        if isinstance(error, sdk.APIConnectionError):
            return SummaryError(f"the model did not answer ({type(error).__name__})", retry_after=0)
        if isinstance(error, sdk.APIStatusError):
            failure = _from_status(error)
            failure.__cause__ = error
            return failure
    return None


def _from_status(error: Any) -> SummaryError:
    status, code = error.status_code, getattr(error, "error_code", None) or getattr(error, "code", None)
    message = f"the model's API answered {status} ({type(error).__name__})"
    if (
        status == 402
        or (status == 429 and error.response.headers.get("x-should-retry") == "false")
        or _SPEND_CODES.search(f"{code} {error.type}")
        or (status < 500 and _SPEND_WORDS.search(str(error)))
    ):
        return SpendLimit(
            f"the account has reached a spend limit or has no credit: {message}", permanent=True
        )
    if status == 429 and _OVER_THE_RATE in str(error):
        return SummaryError(message, too_large=True)
    if status == 404:
        return SummaryError(f"{message}; check summary_model, and the base URL", permanent=True)
    if status in (408, 409, 429) or status >= 500:
        return (RateLimited if status == 429 else Outage)(
            message, retry_after=_wait_in(error.response.headers)
        )
    too_large = status == 413 or bool(_TOO_LARGE.search(f"{code} {error}"))
    if status == 400 and not too_large and _CONTENT_WORDS.search(f"{code} {error}"):
        return Refused(message, permanent=True)
    return SummaryError(message, too_large=too_large, permanent=not too_large)


def _wait_in(headers: Mapping[str, str]) -> float:
    given = headers.get("retry-after", "")
    if date := parsedate_tz(given):
        return reported_wait(mktime_tz(date) - time.time())
    return reported_wait(reported_number(headers.get("retry-after-ms")) / 1000 or given)
