"""What the command line chose. It holds for every session that the chat opens."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str
    system: str | None
    max_tokens: int
    context_tokens: int | None
    agent: str
    summarizer: str | None
    recall: bool
    snapshot: bool
    transcripts: Path
    input_history: bool
