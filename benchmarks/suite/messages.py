"""Seeded conversations of varied text, in messages of about 600 bytes of JSON, or shorter for chat."""

import json
import random
from collections.abc import Iterator
from itertools import count, cycle, islice
from typing import Any, Literal

from memstore import Session

Message = dict[str, Any]
Kind = Literal["text", "blocks"]
KINDS: tuple[Kind, ...] = ("text", "blocks")

_VOCABULARY = """the the the a a of of to to and and in is was for on with that it we you I not but can will
after before because order parcel invoice refund depot driver customer address payment schedule warehouse
delivery booking flight seat baggage passenger account balance report meeting deadline contract supplier
checked moved cancelled confirmed delayed signed weighed returned updated approved asked found needs should
Monday Friday Lisbon Oslo Maria Chen urgent missing damaged early second final available international
yesterday tomorrow please thanks however instead already again configuration database timeout"""
_WORDS = _VOCABULARY.split()


def json_size(message: Message) -> int:
    return len(json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode())


def _prose(chance: random.Random, length: int) -> str:
    text = ""
    while len(text) < length:
        words = chance.choices(_WORDS, k=chance.randint(6, 18))
        if chance.random() < 0.4:
            words.insert(
                3, chance.choice(["PX-{}", "${}.50", "{}", '"item_{}"']).format(chance.randrange(99_999))
            )
        text += words[0].title() + " " + " ".join(words[1:]) + chance.choice([". ", ". ", ", so: ", "?\n"])
    return text[:length].rstrip()


def conversation(kind: Kind, seed: int = 0) -> Iterator[Message]:
    """An opening request, then pairs without end: a user's message and its reply.

    "text" has plain strings. In "blocks" each turn is a prompt, a tool call, its result and a text block.
    """
    chance = random.Random(seed)

    def prose(wrapping: int) -> str:
        return _prose(chance, chance.randint(400, 800) - wrapping)

    yield {"role": "user", "content": prose(30)}
    for _ in count():
        yield {"role": "user", "content": prose(30)}
        if kind == "text":
            yield {"role": "assistant", "content": prose(35)}
            continue
        call_id = f"toolu_{chance.getrandbits(96):024x}"
        call = {
            "type": "tool_use",
            "id": call_id,
            "name": "look_up",
            "input": {"query": prose(140), "limit": 5},
        }
        yield {"role": "assistant", "content": [call]}
        yield {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": prose(115)}],
        }
        yield {"role": "assistant", "content": [{"type": "text", "text": prose(60)}]}


def short_chat(size: int, seed: int = 0) -> Iterator[Message]:
    """Plain strings from the user and the assistant in turn, of `size` bytes of JSON on average."""
    chance = random.Random(seed)
    for role in cycle(("user", "assistant")):
        length = size - json_size({"role": role, "content": ""})
        yield {"role": role, "content": _prose(chance, chance.randint(length // 2, length * 3 // 2))}


def take(messages: Iterator[Message], number: int) -> list[Message]:
    return list(islice(messages, number))


def fill(session: Session, messages: Iterator[Message], number: int) -> None:
    for done in range(0, number, 500):
        session.append(*take(messages, min(500, number - done)))
