"""Short ways to write messages."""

import json

FILLER = "The crates were weighed, sealed and moved to the loading bay before noon. "


def user(*content):
    return _message("user", content)


def assistant(*content):
    return _message("assistant", content)


def _message(role, content):
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": role, "content": content[0]}
    return {"role": role, "content": [text(part) if isinstance(part, str) else part for part in content]}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def call(call_id, name="look", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(call_id, content="done", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def thinking(signature="c2ln", words="Hmm."):
    return {"type": "thinking", "thinking": words, "signature": signature}


def chat(turns, start=0, filler=2):
    """Questions and answers, each with its own label: q0, a0, q1..."""
    return [
        {"role": role, "content": f"{role[0].replace('u', 'q')}{number}: {FILLER * filler}".strip()}
        for number in range(start, start + turns)
        for role in ("user", "assistant")
    ]


def dump(value):
    return json.dumps(dict(value) if hasattr(value, "keys") else value, ensure_ascii=False)


def blocks(value, *kinds):
    """The blocks of these types in a request or a message, at any depth, in order."""
    if isinstance(value, list):
        return [block for part in value for block in blocks(part, *kinds)]
    if not hasattr(value, "keys"):
        return []
    return [value] * (value.get("type") in kinds) + blocks(list(value.values()), *kinds)


def stored(session, **options):
    return [entry.message for entry in session.history(**options)]


def assert_tiled(summaries):
    assert [summary.start for summary in summaries] == [0, *(summary.end for summary in summaries)][:-1]
    assert all(summary.start < summary.end for summary in summaries)
