"""A stand-in for OpenAI's Responses API, which refuses broken pairs as that does."""

import itertools
import json

from memstore.testing._http import Listener


def refusal_of(items, followers=()):
    """`followers` maps the id of each item that came after reasoning to the reasoning's id."""
    called, answered, before = set(), set(), set()
    for item, after in itertools.zip_longest(items, items[1:], fillvalue={}):
        kind = item.get("type", "message")
        if kind.endswith("_call") and "call_id" in item:
            called.add((kind, item["call_id"]))
        elif kind.endswith("_call_output"):
            answered.add(call := (kind.removesuffix("_output"), item["call_id"]))
            if call not in called:
                return f"No tool call found for function call output with call_id {item['call_id']}."
        elif kind == "reasoning":
            follows = after.get("role") == "assistant" or after.get("type", "").endswith(
                ("_call", "reasoning")
            )
            if not follows:
                return f"Reasoning {item['id']!r} was provided without its required following item."
        if item.get("id") in followers and followers[item["id"]] not in before:
            return f"Item {item['id']!r} of type {kind!r} was provided without its required 'reasoning' item."
        before.add(item.get("id"))
    return (
        f"No tool output found for function call {min(called - answered)[1]}." if called - answered else None
    )


class Responses:
    """`respond(items)` gives a reply's text, or its calls as a list of (name, arguments)."""

    def __init__(self, respond=lambda items: "Noted."):
        self.respond, self.inputs, self.refusals, self.followers = respond, [], [], {}
        self._numbers = itertools.count()

    def __enter__(self):
        self._listener = Listener(self._answer)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": "stand-in",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }
        return self

    def __exit__(self, *exception):
        self._listener.close()

    def output(self, reply):
        """Reasoning, then the reply."""
        number = next(self._numbers)
        if isinstance(reply, str):
            content = [{"type": "output_text", "text": reply, "annotations": []}]
            items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}]
        else:
            items = [
                {"type": "function_call", "id": f"fc_{number}_{n}", "call_id": f"call_{number}_{n}"}
                | {"name": name, "arguments": json.dumps(arguments)}
                for n, (name, arguments) in enumerate(reply)
            ]
        self.followers |= {item["id"]: f"rs_{number}" for item in items}
        reasoning = {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [],
            "encrypted_content": "gAAA" * 40,
        }
        return [reasoning, *(item | {"status": "completed"} for item in items)]

    def _answer(self, exchange, body):
        request = json.loads(body)
        self.inputs.append(items := request["input"])
        if refusal := refusal_of(items, self.followers):
            self.refusals.append(refusal)
        if refusal or (reply := self.respond(items)) is None:
            return exchange.send_json(
                400, {"error": {"message": refusal or "Broken.", "type": "invalid_request"}}
            )
        response = {
            "id": f"resp_{len(self.inputs)}",
            "object": "response",
            "created_at": 0,
            "model": request["model"],
            "status": "completed",
            "output": self.output(reply),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }
        if not request.get("stream"):
            return exchange.send_json(200, response)
        exchange.start_stream()
        return exchange.send_event(
            {"type": "response.completed", "sequence_number": 0, "response": response}, last=True
        )
