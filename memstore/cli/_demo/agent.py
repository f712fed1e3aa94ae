"""An agent process: `python -m memstore.cli._demo.agent SESSION POLICY`.

It does what a real agent does, except that its prompts, replies and tool results arrive on standard
input, a step to a line. It answers each with a line, and ends when its input does.
"""

import json
import sys
from itertools import chain
from typing import Any

from memstore import Context, MemStore, MemStoreError, Policy, Session
from memstore._messages.tokens import estimate_message, estimate_overhead
from memstore.testing import check_request


def measure(context: Context, budget: int) -> dict[str, Any]:
    """The size is counted afresh from the request, so that the context does not vouch for itself."""
    overhead = estimate_overhead(context.get("system"), None, budget)
    return {
        "tokens": overhead + sum(map(estimate_message, context.messages)),
        "omitted": context.omitted,
        "errors": check_request(context),
    }


def replay(session: Session, budget: int) -> None:
    steps = map(json.loads, sys.stdin.buffer)
    _say("started")
    for first in steps:
        prompt = first["message"] if first["message"]["role"] == "user" else None
        with session.turn(prompt) as turn:
            for step in chain([first], steps):
                context = measure(turn.context(), budget) if step["asks"] else None
                if step["message"] is not prompt:
                    turn.append(step["message"])
                if step["closes"]:
                    break
                _say("stored", context=context)
        _say("stored", context=context)  # Only now, so that the next agent finds the turn free.


def _say(action: str, **fields: Any) -> None:
    print(json.dumps({"action": action, **fields}), flush=True)


if __name__ == "__main__":
    policy = Policy(**json.loads(sys.argv[2]))
    try:
        with MemStore() as store:
            replay(store.session(sys.argv[1], policy=policy), policy.context_tokens)
    except MemStoreError as error:
        sys.exit(str(error))
