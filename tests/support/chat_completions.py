"""A checker of Chat Completions requests, and a stand-in for that API which refuses what the checker does.

The shapes are checked against the openai SDK's own types. The other rules are those of OpenAI's reference and
of its error messages, with the stricter ones of the compatible servers. It shares no code with memstore.
"""

import functools
import json
import re

from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolUnionParam
from pydantic import TypeAdapter, ValidationError

from memstore.testing._http import Listener

FIELDS = {
    "system": {"role", "content", "name"},
    "developer": {"role", "content", "name"},
    "user": {"role", "content", "name"},
    "assistant": {"role", "content", "name", "tool_calls", "refusal", "audio"},
    "tool": {"role", "content", "tool_call_id"},
}
FUNCTION_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
SPEAKER = re.compile(r"[^\s<|\\/>]{1,64}")
IMAGE_URL = re.compile(r"https?://|data:image/(png|jpeg|gif|webp);base64,.")


@functools.cache
def _adapter(kind):
    return TypeAdapter(kind)


def _whole(value):
    """Pydantic checks an `Iterable` only as it is read, and drops the fields that a type lacks."""
    if isinstance(value, dict):
        return {name: _whole(each) for name, each in value.items()}
    return value if isinstance(value, str) or not hasattr(value, "__iter__") else list(map(_whole, value))


def _is_a(kind, value):
    try:
        return _whole(_adapter(kind).validate_python(value)) == value
    except ValidationError:
        return False


def _is_an_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _in_message(message):
    role, content = message["role"], message.get("content")
    if "name" in message and not SPEAKER.fullmatch(message["name"]):
        yield "name does not match the pattern"
    if content == [] or (content is None and not message.get("tool_calls")):
        yield "content is required"
    if role != "tool" and content == "":
        yield "content is empty"
    for part in content if isinstance(content, list) else ():
        if part["type"] == "image_url" and not IMAGE_URL.match(part["image_url"]["url"]):
            yield "invalid image URL"
        if part["type"] == "file" and set(part["file"]) not in ({"file_id"}, {"file_data", "filename"}):
            yield "a file needs file_id, or file_data and filename"
    if message.get("tool_calls") == []:
        yield "tool_calls is an empty array"
    for call in message.get("tool_calls", ()):
        if not 0 < len(call["id"]) <= 40:
            yield "a call's id must have from 1 to 40 characters"
        if not FUNCTION_NAME.fullmatch(call[call["type"]]["name"]):
            yield "a call's name does not match the pattern"
        if call["type"] == "function" and not _is_an_object(call["function"]["arguments"]):
            yield "arguments are not a JSON object"


def check_chat(request):
    """What is wrong with the request, as a list of sentences."""
    problems, waiting, seen = [], [], set()
    for index, message in enumerate(request["messages"]):
        role = message.get("role")
        if (
            role not in FIELDS
            or message.keys() - FIELDS[role]
            or not _is_a(ChatCompletionMessageParam, message)
        ):
            return [f"messages[{index}]: is not of the SDK's types"]
        found, before = list(_in_message(message)), request["messages"][index - 1] if index else {}
        if role in ("user", "assistant") and (role, message.get("name")) == (
            before.get("role"),
            before.get("name"),
        ):
            found.append("roles must alternate")
        if role == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif role == "tool":
            found.append("must be a response to a preceding message with tool_calls")
        else:
            found += [f"the call {id} has no tool message" for id in waiting]
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            found += ["a call's id is repeated"] * (len(seen | set(waiting)) < len(seen) + len(waiting))
            seen.update(waiting)
        problems += [f"messages[{index}]: {problem}" for problem in found]
    problems += [f"messages: the call {id} has no tool message" for id in waiting]
    problems += [f"{name}: is an empty array" for name in ("messages", "tools") if request.get(name) == []]
    for index, tool in enumerate(request.get("tools", ())):
        if not _is_a(ChatCompletionToolUnionParam, tool):
            problems.append(f"tools[{index}]: is not of the SDK's types")
        elif not FUNCTION_NAME.fullmatch(tool[tool["type"]]["name"]):
            problems.append(f"tools[{index}]: the name does not match the pattern")
    return problems


def function_call(id, name="look", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def completion(content=None, *calls, finish=None, model="gpt-test", usage=None, **fields):
    message = {"role": "assistant", "content": content, "refusal": None, "annotations": [], **fields}
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [
            {
                "index": 0,
                "finish_reason": finish,
                "message": message | ({"tool_calls": [*calls]} if calls else {}),
            }
        ],
        "usage": usage or {"prompt_tokens": 12, "completion_tokens": 3, "total_tokens": 15},
    }


def failure(status, message, code=None, headers=None):
    return status, {"error": {"message": message, "type": "invalid_request_error", "code": code}}, headers


class ChatCompletions:
    """It gives the `script`'s answers in order, and then "Noted.". One is a `completion` or a `failure`."""

    def __init__(self):
        self.script, self.requests, self.keys = [], [], []

    def __enter__(self):
        self._listener = Listener(self._answer)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}/v1"
        return self

    def __exit__(self, *exception):
        self._listener.close()

    def client(self):
        import openai

        return openai.OpenAI(base_url=self.url, api_key="stand-in", max_retries=0)

    def _answer(self, exchange, body):
        self.requests.append(request := json.loads(body))
        self.keys.append(exchange.headers["Authorization"])
        if problems := check_chat(request):
            return exchange.send_json(*failure(400, problems[0]))
        answer = self.script.pop(0) if self.script else completion("Noted.")
        if not request.get("stream"):
            return exchange.send_json(*(answer if isinstance(answer, tuple) else (200, answer)))
        choice, frame = answer["choices"][0], answer | {"object": "chat.completion.chunk", "usage": None}
        calls = [call | {"index": n} for n, call in enumerate(choice["message"].get("tool_calls", ()))]
        delta = choice["message"] | {"tool_calls": calls or None}
        chunks = [
            frame | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            frame | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
            frame | {"choices": [], "usage": answer["usage"]},
        ]
        data = "".join(f"data: {each}\n\n" for each in [*map(json.dumps, chunks), "[DONE]"]).encode()
        exchange.start_stream()
        return exchange.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data))
