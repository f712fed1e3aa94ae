"""Summarisers. Your own is any function, blocking or async, from a `SummaryRequest` to its summary."""

from memstore.summarizers._anthropic import AnthropicSummarizer
from memstore.summarizers._extractive import ExtractiveSummarizer
from memstore.summarizers._openai import OpenAISummarizer
from memstore.summarizers._protocol import Summarizer, SummaryReply, SummaryRequest

__all__ = [
    "AnthropicSummarizer",
    "ExtractiveSummarizer",
    "OpenAISummarizer",
    "Summarizer",
    "SummaryReply",
    "SummaryRequest",
]
