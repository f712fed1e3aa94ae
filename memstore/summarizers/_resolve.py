"""Finds the summariser that a name or an object stands for."""

import pkgutil
from typing import TYPE_CHECKING, Any

from memstore._errors import InvalidArgument
from memstore.summarizers._anthropic import AnthropicSummarizer
from memstore.summarizers._extractive import ExtractiveSummarizer
from memstore.summarizers._openai import OpenAISummarizer
from memstore.summarizers._protocol import Summarizer
from memstore.summarizers._sdk import SdkSummarizer

if TYPE_CHECKING:
    from memstore._settings import Settings

_CHOICES = (
    'use "anthropic", "openai", "extractive", "module:object", or a function that takes a SummaryRequest'
)


def resolve_summarizer(given: Any, settings: "Settings") -> Summarizer:
    """None stands for the `summarizer` setting."""
    given = settings.summarizer if given is None else given
    if isinstance(given, str):
        given = _named(given.strip(), settings)
    if isinstance(given, type):
        given = given()
    summarizer: Summarizer = getattr(given, "summarize", given)
    if not callable(summarizer):
        raise InvalidArgument(f"a {type(given).__name__} is not a summariser; {_CHOICES}")
    return summarizer


def scope_of(summarizer: Summarizer) -> str:
    """A name that is the same in all the workers that share this summariser's rate limit."""
    function = getattr(summarizer, "func", summarizer)  # Of a `functools.partial`.
    owner = getattr(function, "__self__", function)
    if isinstance(owner, SdkSummarizer):
        return owner._scope()
    named = owner if hasattr(owner, "__qualname__") else type(owner)
    model = getattr(owner, "model", None)
    return f"{named.__module__}:{named.__qualname__}" + (f" with {model}" if isinstance(model, str) else "")


def _named(name: str, settings: "Settings") -> Any:
    if name.lower() == "extractive":
        return ExtractiveSummarizer()
    providers = {
        "anthropic": (AnthropicSummarizer, settings.anthropic_base_url, settings.anthropic_api_key),
        "openai": (OpenAISummarizer, settings.openai_base_url, settings.openai_api_key),
    }
    if name.lower() in providers:
        kind, base_url, key = providers[name.lower()]
        api_key = key.get_secret_value() if key else None
        return kind(
            settings.summary_model, base_url=base_url, api_key=api_key, timeout=settings.summary_timeout
        )
    if ":" not in name:
        raise InvalidArgument(f"there is no summariser named {name!r}; {_CHOICES}")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidArgument(
            f"the summariser {name!r} cannot be imported ({error}); check PYTHONPATH"
        ) from None
