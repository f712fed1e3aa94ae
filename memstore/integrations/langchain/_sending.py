"""A context as LangChain's messages, with what other middleware has done to them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from memstore import Context, Entry
from memstore.integrations._blocks import Block, blocks_in
from memstore.integrations.langchain._edits import edited_like, edited_prompts
from memstore.integrations.langchain._others import Others
from memstore.integrations.langchain._translate import FORMAT, from_item, from_message, name_in


class _Part(NamedTuple):
    """One of LangChain's messages. A context's can hold several, since it merges parallel results."""

    message: AnyMessage
    entry: Entry | None
    is_as_stored: bool

    @property
    def item(self) -> dict[str, Any] | None:
        """None if the entry is redacted, so that no edit of the state's copy brings its text back."""
        native = self.entry and self.entry.native
        return native.get("item") if native and native["format"] == FORMAT else None


def seqs_in(context: Context) -> list[int]:
    """Of the entries that its messages were made from."""
    merged = {repair.seq for repair in context.repairs if repair.kind == "moved_result"}
    return sorted(merged | {seq for seq in context.seqs if seq is not None})


def messages_to_send(context: Context, entries: Mapping[int, Entry], others: Others) -> list[AnyMessage]:
    messages, made_up = list(others.before), set()
    for part in _parts(context, entries):
        name = name_in(part.entry) if part.entry else None
        if message := _edited(part, name, others):
            if part.entry is None and isinstance(message, ToolMessage):
                made_up.add(len(messages))
            messages.append(others.as_called(message, part.item))
        messages += others.following.get(name, [])
    return _without_needless_results(messages + others.after, made_up)


def _edited(part: _Part, name: str | None, others: Others) -> AnyMessage | None:
    if part.entry is None:
        return edited_prompts(part.message, others.edits.values())
    edit = others.edits.get(name)
    if edit and edit.new is None:
        return None
    if part.item and part.is_as_stored:
        return edit.new if edit else from_item(part.item)
    if not (part.item and edit and edit.new):
        return part.message
    is_told_as_text = isinstance(edit.old, AIMessage | ToolMessage) and part.message.type == "human"
    return part.message if is_told_as_text else edited_like(edit.new, edit.old, part.message)


def _parts(context: Context, entries: Mapping[int, Entry]) -> Iterator[_Part]:
    stored_results = _results_by_call(entries)
    tool_names: dict[str, str] = {}
    answers: dict[str, Entry] = {}  # By the id that the context gave the call, which may be a new one.
    for seq, message in zip(context.seqs, context.messages, strict=True):
        entry = None if seq is None else entries.get(seq)
        results = {block["tool_use_id"]: block for block in blocks_in(message, "tool_result")}
        for each in from_message(message, tool_names):
            if isinstance(each, ToolMessage):
                source = answers.get(each.tool_call_id)
                yield _Part(each, source, bool(source and _is_all_of(source, results[each.tool_call_id])))
            else:
                yield _Part(each, entry, bool(entry and entry.message == message))
        calls = blocks_in(message, "tool_use")
        tool_names |= {call["id"]: call["name"] for call in calls}
        for call, stored in zip(calls, blocks_in(entry.message, "tool_use") if entry else [], strict=False):
            if found := stored_results.get((seq, str(stored.get("id")))):
                answers[call["id"]] = found.pop(0)


def _is_all_of(entry: Entry, result: Block) -> bool:
    return entry.message == {"role": "user", "content": [result]}


def _results_by_call(entries: Mapping[int, Entry]) -> dict[tuple[int | None, str], list[Entry]]:
    """The entries that hold results, by the seq and the stored id of the call."""
    made_at: dict[str, int] = {}
    found: dict[tuple[int | None, str], list[Entry]] = {}
    for seq, entry in sorted(entries.items()):
        made_at |= {str(call.get("id")): seq for call in blocks_in(entry.message, "tool_use")}
        for call_id in (str(block.get("tool_use_id")) for block in blocks_in(entry.message, "tool_result")):
            found.setdefault((made_at.get(call_id), call_id), []).append(entry)
    return found


def _without_needless_results(messages: list[AnyMessage], made_up: set[int]) -> list[AnyMessage]:
    """The context answers open calls with "outcome unknown", but others may have removed or answered them."""
    unanswered: set[tuple[int, str | None]] = set()
    calls: dict[int, tuple[int, str | None]] = {}
    reply = -1
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage):
            reply = index if message.tool_calls or message.invalid_tool_calls else reply
            unanswered |= {(index, call["id"]) for call in (*message.tool_calls, *message.invalid_tool_calls)}
        elif isinstance(message, ToolMessage) and index in made_up:
            calls[index] = reply, message.tool_call_id
        elif isinstance(message, ToolMessage):
            unanswered.discard((reply, message.tool_call_id))
    return [each for index, each in enumerate(messages) if index not in calls or calls[index] in unanswered]
