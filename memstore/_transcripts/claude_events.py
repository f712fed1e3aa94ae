"""What each line of Claude Code's is: something said, a slash command, or something to leave out."""

import re
from collections import deque
from enum import Enum, auto
from typing import Any

from memstore._errors import InvalidMessage
from memstore._messages.blocks import blocks_of, blocks_of_type
from memstore._transcripts.foreign import check_blocks
from memstore._transcripts.omissions import ADDED, COMMANDS, QUEUED, SUBAGENTS, Omissions
from memstore._transcripts.records import Record
from memstore._transcripts.shapes import out_of_place, shape_of

_COMMAND = re.compile(r"\s*<command-(name|message|args)>")
_LOCAL = re.compile(r"\s*<(local-command-(stdout|stderr|caveat)|bash-(input|stdout|stderr))>")
_OTHERS_TYPES = re.compile(r"(tool|function)[_.-]?(call|use|result|output)|message|thinking|reasoning|gemini")
"""Other agents write lines like Claude Code's, but with a part of the conversation in these."""
_BOOKKEEPING = ("system", "progress", "queue-operation")
_CARRIERS = frozenset({"message", "content", "text", "parts", "data", "payload"})
_OWN_FIELDS = frozenset({"parentUuid", "leafUuid", "snapshot", "operation"})


class Kind(Enum):
    SPEECH = auto()
    COMMAND = auto()
    """A slash command, which is speech if it turns out to be a task for the model."""
    LOCAL = auto()
    """The output of a command that the model had no part in, or a shell command."""
    META = auto()
    """What Claude Code wrote in the user's name, such as the text that a command stands for."""
    OTHER = auto()


class Events:
    """Reads a file's lines in order. It takes the file for Claude Code's only once it has met a message."""

    def __init__(self, omissions: Omissions) -> None:
        self._omissions = omissions
        self._is_sure = False
        self._doubt: InvalidMessage | None = None
        self._command: int | None = None
        self._ran_locally = self._reply_is_due = False
        self._queue = deque[bool](maxlen=1000)
        """Whether each thing that waits for the model is a prompt."""
        self._only_queued = 0

    def read(self, record: Record) -> tuple[Kind, dict[str, Any]]:
        """Gives speech and commands as events of the type `user` or `assistant`."""
        where, event = record
        kind = event.get("type")
        if not isinstance(kind, str) or _OTHERS_TYPES.fullmatch(kind):
            raise out_of_place(record)
        if kind == "attachment" and (prompt := _queued_prompt(event.get("attachment"))):
            event = event | {"type": "user", "isMeta": False, "message": {"content": prompt}}
            self._only_queued -= 1
        elif kind not in ("user", "assistant"):
            return self._unspoken(record), event
        message = event.get("message")
        if not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
            if self._is_sure and "parentUuid" in event:
                raise InvalidMessage(
                    f"{where} is a Claude Code event with no message content; mend or remove it"
                )
            raise out_of_place(record)
        self._is_sure = True
        found = _kind_of(event, message)
        if found is Kind.SPEECH:
            check_blocks(where, message, self._omissions)
        elif found is Kind.COMMAND:
            event = event | {"message": {"content": _as_typed(message)}}
        else:
            self._omissions.add(COMMANDS if found is Kind.LOCAL else ADDED)
        return found, event

    def _unspoken(self, record: Record) -> Kind:
        event = record.value
        if shape_of(event) and "parentUuid" not in event:
            raise out_of_place(record)
        if not (self._is_sure or self._doubt) and _OWN_FIELDS.isdisjoint(event):
            self._doubt = out_of_place(record)
        if event.get("subtype") == "local_command":
            self._omissions.add(COMMANDS)
            return Kind.LOCAL
        if event["type"] == "attachment":
            self._omissions.add(ADDED)
        elif event["type"] == "queue-operation":
            self._follow_queue(event.get("operation"), event.get("content"))
        elif event["type"] == "progress" and isinstance(data := event.get("data"), dict):
            self._omissions.add(SUBAGENTS, data.get("type") == "agent_progress")
        elif event["type"] not in _BOOKKEEPING and not _CARRIERS.isdisjoint(event):
            self._omissions.unknown_line(event["type"])
        return Kind.OTHER

    def _follow_queue(self, operation: Any, content: Any) -> None:
        """A prompt is removed when a running turn takes it. Some versions write no other line for it."""
        if operation == "enqueue":
            self._queue.append(_is_typed(content))
        elif operation == "popAll":
            self._queue.clear()
        elif operation in ("dequeue", "remove"):
            was_typed = self._queue.popleft() if self._queue else False
            self._only_queued += operation == "remove" and (_is_typed(content) if content else was_typed)

    def task_shown_by(self, n: int, kind: Kind, event: dict[str, Any]) -> int | None:
        """Given line `n`, the number of an earlier command that it shows to be a task.

        A task is followed by the text that it stands for, or else by a reply that nothing else asked for.
        """
        task, is_reply = None, kind is Kind.SPEECH and event["type"] == "assistant"
        if kind is Kind.COMMAND:
            self._command, self._ran_locally = n, False
        elif kind is Kind.LOCAL:
            self._ran_locally = True
        elif kind is Kind.META and not self._ran_locally:
            task, self._command = self._command, None
        elif kind is Kind.SPEECH:
            task = self._command if is_reply and not (self._ran_locally and self._reply_is_due) else None
            self._command, self._reply_is_due = None, not is_reply
        return task

    def end(self) -> None:
        if self._doubt and not self._is_sure:
            raise self._doubt
        self._omissions.add(QUEUED, self._only_queued)


def _is_typed(queued: Any) -> bool:
    """What Claude Code queues by itself is in tags."""
    return bool(queued) and not (isinstance(queued, str) and queued.lstrip().startswith("<"))


def _kind_of(event: dict[str, Any], message: dict[str, Any]) -> Kind:
    if event["type"] == "assistant":
        is_notice = event.get("isApiErrorMessage") or message.get("model") == "<synthetic>"
        return Kind.OTHER if is_notice else Kind.SPEECH
    if blocks_of_type(message, "tool_result"):
        return Kind.SPEECH
    texts = [str(block.get("text")) for block in blocks_of(message)]
    if all(map(_LOCAL.match, texts)):
        return Kind.LOCAL
    if event.get("isMeta"):
        return Kind.META
    return Kind.COMMAND if all(_COMMAND.match(text) or _LOCAL.match(text) for text in texts) else Kind.SPEECH


def _queued_prompt(attachment: Any) -> Any:
    """What the user typed while the model worked. Notices of background tasks wait in the same queue."""
    if not isinstance(attachment, dict) or attachment.get("type") != "queued_command":
        return None
    origin, prompt = attachment.get("origin"), attachment.get("prompt")
    is_the_users = origin.get("kind") == "human" if isinstance(origin, dict) else not attachment.get("isMeta")
    is_notice = isinstance(prompt, str) and prompt.lstrip().startswith("<task-notification>")
    is_prompt = attachment.get("commandMode") in (None, "prompt") and not is_notice
    return prompt if is_the_users and is_prompt else None


def _as_typed(message: dict[str, Any]) -> str:
    text = "\n".join(str(block.get("text")) for block in blocks_of(message))
    head, _, rest = text.partition("<command-args>")
    arguments, _, tail = rest.rpartition("</command-args>")
    name = (head + tail).partition("<command-name>")[2].partition("</command-name>")[0].strip()
    return f"/{name.removeprefix('/')} {arguments.strip()}".rstrip() if name else text
