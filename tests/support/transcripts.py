"""Small transcript files, in memory."""

import io
import json
import warnings

from memstore._transcripts import read_messages


def jsonl(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def as_file(content):
    return io.BytesIO(content.encode() if isinstance(content, str) else content)


def read(content, conversation=None):
    return list(read_messages(as_file(content), conversation))


def read_and_told(content):
    """The messages, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return read(content), [str(warning.message) for warning in caught]


def exported(session, form="full"):
    file = io.BytesIO()
    session.export(file, form=form)
    return file.getvalue()


def parsed(content):
    return [json.loads(line) for line in content.splitlines()]


def event(uuid, parent, message=None, *, reply=None, **fields):
    """A line of Claude Code's."""
    line = {"type": "progress", "uuid": uuid, "parentUuid": parent}
    if message:
        line |= {"type": message["role"], "message": message | ({"id": reply} if reply else {})}
    return line | fields
