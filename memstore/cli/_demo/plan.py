"""How a conversation is replayed: its turns, which of them are shown, and a budget that suits it."""

import math
from dataclasses import dataclass
from itertools import takewhile

from memstore._messages.blocks import Message, is_prompt
from memstore._messages.tokens import estimate_message
from memstore._policy import Policy

_MOST_TURNS_SHOWN = 30
_WANTED_SUMMARIES = 7  # At most: a summary, and the messages kept after it, take room too.
_SMALLEST_BUDGET = 2_000


@dataclass
class Step:
    """The storing of one message."""

    message: Message
    turn: int
    opens: bool
    asks: bool
    """Whether it is a reply, for which an agent would have needed a context."""
    closes: bool = False
    shown: bool = False
    """Whether its context gets a line."""


def plan_steps(messages: list[Message]) -> list[Step]:
    steps: list[Step] = []
    turn, prompted, answered = 1, False, False
    for message in messages:
        prompt = is_prompt(message)
        if opens := prompt and answered:
            turn, answered, steps[-1].closes = turn + 1, False, True
        asks = prompted and message["role"] == "assistant"
        steps.append(Step(message, turn, opens or not steps, asks))
        prompted, answered = prompted or prompt, answered or asks
    steps[-1].closes = True
    _choose_shown([step for step in steps if step.asks])
    return steps


def _choose_shown(replies: list[Step]) -> None:
    """The first reply of evenly spaced turns, and some more in long tool loops."""
    if not replies:
        return
    every = math.ceil(replies[-1].turn / _MOST_TURNS_SHOWN)
    longest_gap = max(4, len(replies) // 20)
    turn = gap = 0
    for step in replies:
        step.shown = (step.turn != turn and (step.turn - 1) % every == 0) or gap >= longest_gap
        turn, gap = step.turn, 1 if step.shown else gap + 1


def choose_policy(messages: list[Message], context_tokens: int | None) -> Policy:
    """No cooldown, since the replay takes seconds where the conversation took minutes."""
    if context_tokens is not None:
        return Policy(context_tokens=context_tokens, cooldown=0)
    usual = Policy()
    sizes = [estimate_message(message) for message in messages]
    # The system prompt and the opening request are in every context.
    head = 1 + sum(1 for _ in takewhile(lambda message: message["role"] == "system", messages))
    fixed, rest = sum(sizes[:head]), sum(sizes[head:])
    summary = min(max(rest // 10, 400), 4_000)
    recent = rest * min(usual.keep_recent + 2, len(sizes)) // len(sizes)
    threshold = fixed + summary + recent + max(rest // _WANTED_SUMMARIES, summary)
    budget = min(max(threshold * 5 / 3, _SMALLEST_BUDGET), usual.context_tokens + 2 * fixed)
    return Policy(context_tokens=math.ceil(budget / 100) * 100, max_summary_tokens=summary, cooldown=0)
