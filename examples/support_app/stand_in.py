"""Plays the model when there is no API key. It knows a few keywords, and takes its time over a reply."""

import re
from typing import Any

from memstore.adapters import text_of
from memstore.testing import Reply

from .shop import NO_SUCH_ORDER, ORDERS

ADVICE = (
    "A bike that gets ten minutes a week will outlast one that gets a day a year.\n\n"
    "Start with the tyres. Pump them to the pressure on the sidewall, and look for glass in the tread. "
    "Then wipe the chain with a dry rag, put one drop of oil on each link, turn the pedals backwards, "
    "and wipe it again: oil on the outside only collects grit.\n\n"
    "Last, squeeze both brakes. If a lever comes close to the handlebar, or the grooves in the pads have "
    "gone, bring the bike in and we will see to it while you wait."
)
HELP = (
    "I am a stand-in for Claude, so I know only a few things. Ask me where order A-17 or B-42 is, how to "
    "look after a bike, or for a refund. Set ANTHROPIC_API_KEY to talk to the real model."
)


def respond(request: dict[str, Any]) -> Reply:
    return Reply(reply_to(request["messages"]), delay=0.3, chunk_delay=0.12)


def reply_to(messages: list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    content = messages[-1]["content"]
    last = content if isinstance(content, str) else text_of({"content": content[-1:]})
    if "A person denied it" in last:
        return "I am sorry, my colleague could not approve that refund, so nothing has been paid."
    if paid := re.search(r"€\d+ has been refunded for order \S+", last):
        return f"Good news: {paid[0]} It should reach your card within three working days."
    if found := next((text for text in [*ORDERS.values(), NO_SUCH_ORDER] if text in last), None):
        return f"{found} Is there anything else that I can do for you?"

    asked = " ".join(text_of(message) for message in messages if message["role"] == "user")
    orders = re.findall(r"\b[A-Z]-\d+\b", asked.upper())
    order_id = orders[-1] if orders else "A-17"
    if re.search(r"refund|money back", last, re.IGNORECASE):
        price = re.search(r"€(\d+)", ORDERS.get(order_id, ""))
        if not price:
            return f"I cannot find order {order_id}. Could you check the number?"
        words = "I am sorry about that. I have asked a colleague to approve a full refund."
        return calling(words, "refund", order_id=order_id, euros=int(price[1]))
    if re.search(r"order|\b[A-Z]-\d+\b", last, re.IGNORECASE):
        return calling("Let me look that up.", "order_status", order_id=order_id)
    return ADVICE if re.search(r"bike|chain|tyre|tire|brake", last, re.IGNORECASE) else HELP


def calling(words: str, tool: str, **arguments: object) -> list[dict[str, Any]]:
    return [{"type": "text", "text": words}, {"type": "tool_use", "name": tool, "input": arguments}]
