"""Reads LoCoMo (`.json`) and BEAM (`.jsonl`) files as conversations with questions."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

CATEGORIES = (1, 2, 3, 4)  # Of LoCoMo. The fifth has questions that the conversation does not answer.


class Said(NamedTuple):
    role: str
    text: str
    speaker: str | None
    when: datetime | None
    sitting: int

    @property
    def message(self) -> dict[str, str]:
        return {"role": self.role, "content": self.text}


class Question(NamedTuple):
    text: str
    answer: str | None
    evidence: list[int]
    """The places in the conversation of the messages that answer it."""


class Conversation(NamedTuple):
    name: str
    said: list[Said]
    questions: list[Question]


def read_conversations(path: Path) -> list[Conversation]:
    if path.suffix == ".jsonl":
        return [_beam(json.loads(line)) for line in path.read_bytes().splitlines()]
    return [_locomo(sample) for sample in json.loads(path.read_bytes())]


def _beam(row: dict[str, Any]) -> Conversation:
    said = [
        Said(m["role"], m["text"], None, datetime.fromisoformat(m["date"]).replace(tzinfo=UTC), m["sitting"])
        for m in row["messages"]
    ]
    return Conversation(
        row["id"], said, [Question(q["question"], None, q["evidence"]) for q in row["questions"]]
    )


def _locomo(sample: dict[str, Any]) -> Conversation:
    """With those questions whose evidence names only turns that exist."""
    turns = list(_turns(sample["conversation"]))
    places = {turn_id: place for place, (turn_id, _) in enumerate(turns)}
    questions = [
        Question(row["question"], str(row["answer"]), [places[turn_id] for turn_id in row["evidence"]])
        for row in sample["qa"]
        if row["category"] in CATEGORIES and row["evidence"] and places.keys() >= set(row["evidence"])
    ]
    return Conversation(sample["sample_id"], [said for _, said in turns], questions)


def _turns(conversation: dict[str, Any]) -> Iterator[tuple[str, Said]]:
    numbers = [int(match[1]) for key in conversation if (match := re.fullmatch(r"session_(\d+)", key))]
    for number in sorted(numbers):
        date = conversation.get(f"session_{number}_date_time")
        when = date and datetime.strptime(date, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in conversation[f"session_{number}"]:
            role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
            yield turn["dia_id"], Said(role, turn["text"], turn["speaker"], when, number)
