"""Ways to keep a plain list of messages small. They need no Redis.

Each function returns a new list and leaves its input alone. The messages in it are not copied.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from memstore._checks import check_count
from memstore._compaction.lists import summarize_list
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Message, blocks_of, is_blank, is_prompt
from memstore._messages.rounds import Shape, pair_calls
from memstore._messages.text import REMINDER_TAG, reminder_text
from memstore._messages.tokens import estimate_tokens

__all__ = [
    "estimate_tokens",
    "manage_conversation_history",
    "maybe_summarize",
    "refresh_reminder",
    "sliding_window",
    "trim_to_tokens",
]

_CALL_ID_FIELDS = ("tool_call_id", "tool_use_id", "call_id")


def sliding_window(messages: Sequence[Message], max_messages: int = 20) -> list[Message]:
    """At most the last `max_messages`, starting on a user message that is not a tool result.

    In a tool loop longer than the window, that is its prompt and the newest whole rounds that fit.
    """
    _check_messages(messages)
    check_count("max_messages", max_messages, 1)
    for head, start in _cuts(messages):
        if len(head) + len(messages) - start <= max_messages and (head or is_prompt(messages[start])):
            return [*head, *messages[start:]]
    return []


def trim_to_tokens(
    messages: Sequence[Message],
    max_tokens: int = 50_000,
    system: str | list[dict[str, Any]] = "",
    *,
    counter: Callable[[list[Message], Any], int] = estimate_tokens,
) -> list[Message]:
    """Drop the oldest exchanges until the rest fits, or two messages or fewer remain.

    Leading `system` messages stay, on top of those two. If the newest exchange is too large by
    itself, its prompt stays and its oldest rounds go. `counter(messages, system)` is called
    O(log n) times.
    """
    _check_messages(messages)
    check_count("max_tokens", max_tokens, 0)
    if not isinstance(system, str | list | None):
        raise InvalidArgument(f"system must be a string or a list of blocks, not {type(system).__name__}")
    if not callable(counter):
        raise InvalidArgument("counter must be a function, called as counter(messages, system)")
    lead = next((i for i, message in enumerate(messages) if message["role"] != "system"), len(messages))
    rest = messages[lead:]

    def kept(cut: tuple[list[Message], int]) -> list[Message]:
        return [*messages[:lead], *cut[0], *rest[cut[1] :]]

    def fits(cut: tuple[list[Message], int]) -> bool:
        tokens = counter(kept(cut), system)
        if not isinstance(tokens, int | float):
            raise InvalidArgument(f"counter must return a number of tokens, not {type(tokens).__name__}")
        return tokens <= max_tokens

    if len(rest) <= 2 or fits(([], 0)):
        return list(messages)
    cuts = []
    for head, start in _cuts(rest):
        cuts.append((head, start))
        if len(head) + len(rest) - start <= 2:
            break
    # The last cut is taken whether it fits or not, so it is never counted.
    return kept(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=fits)]) if cuts else list(messages)


def maybe_summarize(
    messages: Sequence[Message],
    system: str | list[dict[str, Any]] | None,
    token_threshold: int = 6000,
    keep_recent: int = 4,
    summarizer: Any = None,
    *,
    counter: Callable[[list[Message], Any], int] = estimate_tokens,
) -> tuple[list[Message], str]:
    """At or above the threshold, replace all but the recent rounds with a summary and its acknowledgement.

    Returns the messages and the summary, which is "" if nothing was done. `summarizer` is as for
    `Session.compact`. A blank, cut-off or oversized summary raises `SummaryError`.
    """
    _check_messages(messages)
    check_count("token_threshold", token_threshold)
    check_count("keep_recent", keep_recent)
    if counter(list(messages), system) < token_threshold:
        return list(messages), ""
    return summarize_list(list(messages), token_threshold, keep_recent, summarizer)


def refresh_reminder(messages: Sequence[Message], text: str | None) -> list[Message]:
    """Replace any reminder with `text`, as a `system` message. `None` or blank text clears it.

    It goes after the last user message that is not a tool result, or else at the end.
    """
    _check_messages(messages)
    if not isinstance(text, str | None):
        raise InvalidArgument(f"text must be a string, or None to clear it, not {type(text).__name__}")
    result = [message for message in messages if not _is_reminder(message)]
    if text is not None and not is_blank(text):
        place = next((i + 1 for i in reversed(range(len(result))) if is_prompt(result[i])), len(result))
        result.insert(place, {"role": "system", "content": reminder_text(text)})
    return result


def manage_conversation_history(
    max_tokens: int, max_tool_calls: int, messages: Sequence[Message]
) -> list[Message]:
    """Add the messages one by one, and after each remove the oldest until both limits hold.

    Tokens are `len(str(content).split())`. Only `assistant` and `tool` messages are removed. A call
    is an assistant message whose content is a dict with `"type": "tool_call"`. Removing it removes
    its result too, even one that arrives later.
    """
    check_count("max_tokens", max_tokens, 0)
    check_count("max_tool_calls", max_tool_calls, 0)
    _check_messages(messages)
    call_of = dict(_tool_message_pairs(messages))
    kept: dict[int, int] = {}  # Each message's tokens, by its index.
    results: defaultdict[int, list[int]] = defaultdict(list)
    removable: deque[int] = deque()  # May still name messages that have gone.
    calls: deque[int] = deque()
    tokens = 0
    for index, message in enumerate(messages):
        if index in call_of:
            if call_of[index] not in kept:
                continue
            results[call_of[index]].append(index)
        kept[index] = len(str(message.get("content")).split())
        tokens += kept[index]
        if message["role"] in ("assistant", "tool"):
            removable.append(index)
        if _is_call(message):
            calls.append(index)
        # Calls first: dropping one may free enough tokens to spare an older answer.
        while len(calls) > max_tool_calls or (tokens > max_tokens and removable):
            oldest = calls[0] if len(calls) > max_tool_calls else removable.popleft()
            if calls and calls[0] == oldest:
                calls.popleft()
            tokens -= sum(kept.pop(gone, 0) for gone in (oldest, *results.pop(oldest, ())))
    return [messages[index] for index in kept]


def _cuts(messages: Sequence[Message]) -> Iterator[tuple[list[Message], int]]:
    """Ever shorter histories, as `(head, start)` for `head + messages[start:]`. None is empty.

    First whole exchanges go, then rounds of the last one, whose prompt is kept as the head.
    """
    whole = _whole_from(messages)
    prompts = [is_prompt(message) for message in messages]
    exchanges = [index for index, prompt in enumerate(prompts) if prompt and whole[index]]
    for start in exchanges:
        yield [], start
    head: list[Message] = []
    for index in range(exchanges[-1] if exchanges else 0, len(messages)):
        if prompts[index]:
            head = [messages[index]]
        elif whole[index] and messages[index]["role"] == "assistant":
            yield head, index
    if head:
        yield head, len(messages)


def _whole_from(messages: Sequence[Message]) -> list[bool]:
    """For each index, whether cutting before it leaves every result with its call."""
    needs = list(range(len(messages)))
    for result, call in (*_tool_message_pairs(messages), *_block_pairs(messages)):
        needs[result] = min(needs[result], call)
    for index in reversed(range(len(messages) - 1)):
        needs[index] = min(needs[index], needs[index + 1])
    return [need == index for index, need in enumerate(needs)]


def _block_pairs(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """The indexes of each result and its call, for Claude's blocks and OpenAI's `tool_calls`."""

    def shape(message: Message) -> Shape:
        lists = [value for name in ("content", "tool_calls") if isinstance(value := message.get(name), list)]
        parts = [part for parts in lists for part in parts]
        calls = [_id(part, "id") for part in parts] if message["role"] == "assistant" else []
        results = [*(_id(part, "tool_use_id") for part in parts), _id(message, "tool_call_id")]
        return Shape(message["role"], calls=tuple(filter(None, calls)), results=tuple(results))

    return ((result, call) for result, _, call in pair_calls(map(shape, messages)) if call is not None)


def _tool_message_pairs(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """The indexes of each `tool` message and its `tool_call`: by id, or else in order of calling."""
    by_id: dict[str, int] = {}
    waiting: deque[int] = deque()
    waiting_without_id: deque[int] = deque()
    answered: set[int] = set()
    for index, message in enumerate(messages):
        if not _is_call(message) and message["role"] != "tool":
            continue
        content = message.get("content")
        stated = _id(message, *_CALL_ID_FIELDS) or _id(content, *_CALL_ID_FIELDS)
        # In a result, a bare "id" may be the tool's own data, so it counts only if a call has it.
        name = stated or _id(content, "id") or _id(message, "id")
        if message["role"] != "tool":
            waiting.append(index)
            if name:
                by_id[name] = index
            else:
                waiting_without_id.append(index)
            continue
        call = by_id.get(name)
        queue = waiting_without_id if stated else waiting
        while call is None and queue:
            if (oldest := queue.popleft()) not in answered:
                call = oldest
        if call is not None:
            answered.add(call)
            yield index, call


def _id(part: object, *fields: str) -> str:
    """The first of these fields that a dict, or one of the SDK's block objects, has. Else ""."""
    for field in fields:
        value = part.get(field) if isinstance(part, dict) else getattr(part, field, None)
        if isinstance(value, str | int):
            return str(value)
    return ""


def _is_call(message: Message) -> bool:
    content = message.get("content")
    return message["role"] == "assistant" and isinstance(content, dict) and content.get("type") == "tool_call"


def _is_reminder(message: Message) -> bool:
    """A system prompt that only mentions the tags is not one."""
    if message["role"] != "system":
        return False
    text = "".join(str(block.get("text")) for block in blocks_of(message)).strip()
    return text.startswith(f"<{REMINDER_TAG}>") and text.endswith(f"</{REMINDER_TAG}>")


def _check_messages(messages: object) -> None:
    if not isinstance(messages, list | tuple):
        raise InvalidArgument(f"messages must be a list of message dicts, not {type(messages).__name__}")
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InvalidArgument(f'messages[{index}] must be a dict like {{"role": "user", "content": ...}}')
