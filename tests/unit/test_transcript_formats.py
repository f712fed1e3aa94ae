"""Responses items and Codex rollouts, and the files of tools that memstore does not know."""

import json
import subprocess
import sys

import pytest

from memstore import InvalidArgument, InvalidMessage, TranscriptManager
from memstore._transcripts.reading import read_lines
from support.messages import assistant, call, result, text, user
from support.transcripts import as_file, event, jsonl, read, read_and_told


def says(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": each} for each in texts]}


def wrapped(payload, kind="response_item"):
    return {"timestamp": "2026-03-01T09:00:00Z", "type": kind, "payload": payload}


def entries(*lines):
    return list(read_lines(as_file(jsonl(*lines)), None, lambda warning: None))


CALL = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"shelf": 2}'}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "9 jars"}
TURN = [says("user", "Count the jars."), CALL, OUTPUT, says("assistant", "Nine.")]
MESSAGES = [
    user(text("Count the jars.")),
    assistant(call("c1", shelf=2)),
    user(result("c1", "9 jars")),
    assistant(text("Nine.")),
]
META = wrapped({"id": "s1"}, "session_meta")
OLD_HEADER = {"id": "s1", "timestamp": "2025-06-01T09:00:00Z", "instructions": None}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TURN),
        jsonl(META, wrapped({"model": "m"}, "turn_context"), *map(wrapped, TURN)),
        jsonl(OLD_HEADER, {"record_type": "state"}, *TURN),
        json.dumps({"session": OLD_HEADER, "items": TURN}),
    ],
    ids=["items", "rollout", "bare rollout", "one document"],
)
def test_responses_items_are_read_however_they_are_wrapped(content):
    assert read_and_told(content) == (MESSAGES, [])


def test_plain_messages_are_items_only_in_a_file_of_items():
    plain = [{"role": "developer", "content": "Be brief."}, user("q")]
    assert [entry.native["item"] for entry in entries(*plain, CALL)] == [*plain, CALL]
    assert [entry.native["item"] for entry in entries(*plain, TURN[3])] == [*plain, TURN[3]]
    for rest in ([], [TURN[0], assistant(call("t1"))], [TURN[0] | {"name": "Ada"}]):
        assert not any(entry.native for entry in entries(*plain, *rest))


def test_an_item_is_stored_without_what_the_api_would_refuse():
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": "x" * 100}
    stored = entries(
        wrapped(reasoning | {"content": None, "internal_note": {}}),
        wrapped(OUTPUT | {"output": {"content": "9 jars", "success": True}}),
    ) + entries(TURN[0] | {"created_at": 1772355600})
    assert [entry.native["item"] for entry in stored] == [reasoning, OUTPUT, TURN[0]]
    assert {entry.when.isoformat() for entry in stored} == {"2026-03-01T09:00:00+00:00"}


def test_what_codex_added_is_left_out_and_counted():
    guidance = "# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe tidy.\n</INSTRUCTIONS>\n"
    lines = [
        META,
        wrapped(says("developer", "Ask first.")),
        wrapped(says("user", guidance, "<environment_context></environment_context>")),
        wrapped({"type": "user_message", "message": "Count the jars."}, "event_msg"),
        *map(wrapped, TURN),
        wrapped({"type": "ghost_snapshot"}),
        wrapped({"message": "Jars were counted."}, "compacted"),
        wrapped(says("user", "<user_shell_command>ls</user_shell_command>")),
        wrapped({"content": "Done."}, "inter_agent_communication"),
        wrapped({}, "hologram"),
        wrapped({"id": "s2"}, "session_meta"),
    ]
    assert read_and_told(jsonl(*lines)) == (
        MESSAGES,
        [
            "left out 2 lines of instructions, attachments and notices that the program added",
            "left out the summary of 1 compaction, and kept the messages themselves",
            "left out 1 line of local commands, shell commands and their output",
            "left out 1 line from subagents",
            "left out 1 line of the unknown type 'hologram'",
            "joined 1 more session to the first one in the file",
        ],
    )


@pytest.mark.parametrize(("turns", "kept"), [(0, 3), (1, 2), (2, 1), (99, 0)])
def test_turns_that_were_rolled_back_are_left_out(turns, kept):
    undo = wrapped({"type": "thread_rolled_back", "num_turns": turns}, "event_msg")
    messages, told = read_and_told(jsonl(*map(wrapped, TURN * 3), undo, wrapped(says("user", "Again."))))
    assert messages == [*MESSAGES * kept, user(text("Again."))]
    lost = f"left out {4 * (3 - kept)} lines on branches that were abandoned or rolled back"
    assert told == ([lost] if turns else [])


def test_a_rollout_that_starts_with_a_compaction_keeps_it():
    assert read(jsonl(META, wrapped({"message": "So far."}, "compacted"))) == [user("So far.")]
    assert read(jsonl(META, wrapped({"message": "", "replacement_history": TURN}, "compacted"))) == MESSAGES


def test_a_rollout_of_events_alone_is_not_called_empty():
    with pytest.raises(InvalidArgument, match="1 message that Codex recorded only for display"):
        read(jsonl(META, wrapped({"type": "user_message", "message": "q"}, "event_msg")))


def test_a_rollout_needs_no_framework(tmp_path):
    (tmp_path / "r").write_text(jsonl(*map(wrapped, TURN)))
    code = "import sys, memstore; print(len(memstore.TranscriptManager().load('r')), *sys.modules)"
    count, *loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()
    assert count == "4" and not {"agents", "openai", "memstore.integrations"} & set(loaded)


UNKNOWN = {
    "ai sdk 4": [user("q"), assistant("a") | {"toolInvocations": [{"toolName": "look"}]}],
    "ai sdk 4 attachment": [user("q") | {"experimental_attachments": [{"url": "a.png"}]}],
    "ai sdk 5": [{"id": "1", "role": "user", "parts": [text("q")]}],
    "ai sdk call": [user("q"), assistant({"type": "tool-call", "toolName": "look"})],
    "ai sdk result": [{"role": "tool", "content": [{"type": "tool-result", "output": 1}]}],
    "ai sdk image": [user({"type": "image", "image": "a.png"})],
    "ai sdk reasoning": [assistant({"type": "reasoning", "text": "Hm."})],
    "ollama images": [user("q") | {"images": ["QUJD"]}],
    "gemini contents": [{"role": "user", "parts": [{"text": "q"}]}],
    "gemini request": [{"contents": [{"role": "user", "parts": [{"text": "q"}]}]}],
    "gemini cli": [{"sessionId": "s", "messages": [{"type": "user", "content": "q"}]}],
    "gemini cli lines": [{"sessionId": "s", "projectHash": "h"}, {"type": "user", "content": "q"}],
    "bedrock": [{"role": "user", "content": [{"text": "q"}]}],
    "assistants api": [user({"type": "text", "text": {"value": "q"}})],
    "chatgpt": [{"title": "t", "mapping": {}}],
    "claude.ai": [{"uuid": "u", "name": "t", "chat_messages": [{"sender": "human", "text": "q"}]}],
    "text beside the role": [{"role": "assistant", "content": None, "text": "a"}],
    "message beside the role": [{"role": "user", "message": {"content": "q"}}],
    "a chat app": [{"from": "Ada", "text": "q"}],
    "events with parts": [event("q", None, type="user") | {"message": {"parts": [{"text": "q"}]}}],
    "events with calls of their own": [event("q", None, user("q")), {"type": "tool_call", "call_id": "c"}],
    "codex exec": [{"type": "thread.started"}, {"type": "item.completed", "item": {"text": "a"}}],
    "a result alone": [{"type": "result", "result": "Nine."}],
    "a lookalike header": [OLD_HEADER, {"speaker": "Ada", "line": "q"}],
    "another class": [{"lc": 1, "type": "constructor", "id": ["os", "system"], "kwargs": {}}],
}


@pytest.mark.parametrize("lines", UNKNOWN.values(), ids=UNKNOWN)
def test_another_tools_file_is_refused_as_unknown(lines):
    with pytest.raises(InvalidMessage, match=r"^line \d.* so its format is unknown; memstore reads"):
        read(jsonl(*lines))


STARTS = {"chat": assistant(call("t1")), "items": CALL, "codex": META, "claude": event("q", None, user("q"))}


@pytest.mark.parametrize(
    ("first", "second"),
    [(a, b) for a in STARTS for b in STARTS if a != b and (a, b) != ("codex", "items")],
)
def test_a_file_that_changes_format_is_refused_at_that_line(first, second):
    with pytest.raises(InvalidMessage, match=r"^line 2 .*(unlike what comes before|format is unknown)"):
        read(jsonl(STARTS[first], STARTS[second]))


def test_metadata_is_imported_without_a_word():
    labels = {"id": "m1", "createdAt": "1 May 2026", "usage": {"in": 1}, "toolInvocations": [], "done": True}
    messages = [user("q") | labels, assistant("a") | {"parts": [{"type": "step-start"}, text("a")]}]
    messages.append(assistant("b") | {"reasoning_content": "Let me see."})
    request = {"model": "m", "messages": messages, "tools": [{"name": "look"}], "thinking": {"type": "on"}}
    assert read_and_told(json.dumps(request)) == (messages, [])


def test_what_no_model_will_see_is_named():
    messages = [*[user("q") | {"note\x1b": "See page 2."}] * 2, assistant({"type": "hologram"})]
    assert read_and_told(json.dumps({"messages": messages, "chosen": assistant("a")})) == (
        messages,
        [
            "left out the field 'chosen', which is beside the messages",
            r"left the field 'note\x1b' of 2 messages out of contexts and search",
            "kept 1 block of the unknown type 'hologram', which a model may refuse",
        ],
    )


def test_the_warnings_do_not_grow_with_the_file():
    _, told = read_and_told(jsonl(*(user("q") | {f"f{n}": [1]} for n in range(100))))
    assert len(told) == 9 and "of 92 messages" in told[-1]


def test_a_snapshot_comes_back_whatever_its_messages_hold(tmp_path):
    messages = [*UNKNOWN["ai sdk 4"], *UNKNOWN["ai sdk call"]]
    manager = TranscriptManager(tmp_path)
    manager.save(messages, "s")
    assert manager.resume("s") == messages


def test_a_rollout_that_goes_on_from_another_says_so():
    fork = wrapped({"id": "s2", "history_base": {"thread_id": "s1"}}, "session_meta")
    assert read_and_told(jsonl(fork, *map(wrapped, TURN))) == (
        MESSAGES,
        ["left out the earlier history of 1 session, which Codex keeps in another rollout"],
    )


def test_newer_events_are_counted_only_if_no_item_repeats_them():
    newer = wrapped({"type": "item_completed", "item": {"type": "UserMessage"}}, "event_msg")
    older = wrapped({"type": "user_message"}, "event_msg")
    assert read_and_told(jsonl(META, wrapped(TURN[0]), newer, older)) == (MESSAGES[:1], [])
    with pytest.raises(InvalidArgument, match="1 message that Codex recorded only for display"):
        read(jsonl(META, newer))


@pytest.mark.parametrize(
    "prompt",
    [
        "# AGENTS.md instructions are ignored. Why?",
        "<skill> is a tag that I do not know.",
        "<environment_context>A shed.</environment_context>\nCount the jars.",
    ],
)
def test_a_prompt_that_only_starts_like_codexs_own_text_is_kept(prompt):
    assert read_and_told(jsonl(META, wrapped(says("user", prompt)))) == ([user(text(prompt))], [])


def test_items_may_begin_with_a_message_that_has_a_time_and_a_name():
    first = user("Count the jars.") | {"timestamp": "2026-03-01T09:00:00Z", "name": "Ada"}
    stored = entries(first, CALL, OUTPUT)
    assert [entry.native["item"] for entry in stored] == [user("Count the jars."), CALL, OUTPUT]
    assert [entry.speaker for entry in stored] == ["Ada", None, None]
    assert stored[0].when.isoformat() == "2026-03-01T09:00:00+00:00"


def test_calls_that_llamaindex_keeps_aside_are_not_half_read():
    calls = [{"id": "c1", "function": {"name": "look", "arguments": "{}"}}]
    asking = {"role": "assistant", "content": None, "additional_kwargs": {"tool_calls": calls}}
    with pytest.raises(InvalidMessage, match=r"line 2 .*'tool_calls'.*format is unknown"):
        read(jsonl(user("q") | {"additional_kwargs": {"tool_calls": []}}, asking))


def test_a_picture_or_an_answer_of_one_word_is_not_dropped_in_silence():
    document = {"image": "jars.png", "messages": [user("q") | {"image_url": "shelf.png"}], "answer": "Nine"}
    assert read_and_told(json.dumps(document))[1] == [
        "left out the field 'image', which is beside the messages",
        "left out the field 'answer', which is beside the messages",
        "left the field 'image_url' of 1 message out of contexts and search",
    ]
