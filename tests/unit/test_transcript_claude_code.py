import json

import pytest

from memstore import InvalidArgument, InvalidMessage
from support.messages import assistant, call, result, text, user
from support.transcripts import event, jsonl, read, read_and_told


def said(*events):
    """Each message's text."""
    contents = [message["content"] for message in read_and_told(jsonl(*events))[0]]
    return [content if isinstance(content, str) else content[0]["text"] for content in contents]


def told(*events):
    return read_and_told(jsonl(*events))[1]


OPENING = [event("q", None, user("q")), event("a", "q", assistant("a"))]


def test_a_reply_is_merged_and_gets_the_results_that_hang_beside_the_chain():
    events = [
        {"type": "summary", "summary": "A title", "leafUuid": "z"},
        event("q", None, user("q")),
        event("a1", "q", assistant(text("Looking.")), reply="m1"),
        event("a2", "a1", assistant(call("t1")), reply="m1"),
        event("a3", "a2", assistant(call("t2")), reply="m1"),
        event("r2", "a3", user(result("t2"))),
        event("a4", "r2", assistant(call("t3")), reply="m1"),
        event("r3", "a4", user(result("t3"))),
        event("r1", "a2", user(result("t1"))),
        event("p", "r1"),
        event("z", "p", assistant(text("Done.")), reply="m2"),
    ]
    expected = [
        user("q"),
        assistant("Looking.", call("t1"), call("t2"), call("t3")),
        *(user(result(call_id)) for call_id in ("t2", "t3", "t1")),
        assistant(text("Done.")),
    ]
    assert read(jsonl(*events)) == read(json.dumps(events, indent=1)) == expected


def test_an_abandoned_branch_is_left_out_with_its_results():
    assert said(
        *OPENING,
        event("old", "a", user("old"), timestamp="2030-01-01T00:00:00Z"),
        event("call", "old", assistant(call("t1"))),
        event("new", "a", user("new"), timestamp="2020-01-01T00:00:00Z"),
        event("result", "call", user(result("t1"))),
        event("end", "new", assistant("end")),
    ) == ["q", "a", "new", "end"]


def test_an_edited_first_prompt_starts_afresh():
    assert said(*OPENING, event("q2", None, user("q2"))) == ["q2"]


def test_of_two_results_for_a_call_the_live_one_is_kept():
    events = [
        event("a", None, assistant(call("t1"))),
        event("old", "a", user(result("t1", "old"))),
        event("new", "a", user(result("t1", "new"))),
    ]
    with pytest.warns(UserWarning, match="left out 1 line on branches"):
        assert read(jsonl(*events)) == [assistant(call("t1")), user(result("t1", "new"))]


def test_a_reused_call_id_keeps_each_result_with_its_own_call():
    messages = [assistant(call("t")), user(result("t", "1")), assistant(call("t")), user(result("t", "2"))]
    assert read(jsonl(*(event(n + 1, n or None, m) for n, m in enumerate(messages)))) == messages


def test_lines_that_are_not_speech_are_left_out_and_choose_no_branch():
    assert said(
        event("m", None, user("Caveat"), isMeta=True),
        event("c", "m", user("<command-name>/clear</command-name>")),
        event("o", "c", user(text("<local-command-stdout></local-command-stdout>"))),
        event("q", "o", user("What is <bash-input> for?")),
        event("e", "q", assistant("API Error: 529"), isApiErrorMessage=True),
        event("a", "e", assistant("a")),
        event("b", "m", user("<bash-input>ls</bash-input>")),
    ) == ["What is <bash-input> for?", "a"]


@pytest.mark.parametrize("logical_parent", ["a", "lost", None, "next"])
def test_a_compaction_is_followed_back_and_its_summary_kept_only_without_the_history(logical_parent):
    after = [
        event("b", None, type="system", subtype="compact_boundary", logicalParentUuid=logical_parent),
        event("s", "b", user("summary"), isCompactSummary=True),
        event("next", "s", user("next")),
    ]
    assert said(*OPENING, *after) == ["q", "a", "next"]
    assert said(*after) == ["summary", "next"]


def test_a_broken_chain_goes_on_from_the_line_before():
    assert said(*OPENING, event("n", "lost", user("next"))) == ["q", "a", "next"]


def test_repeated_lines_count_once():
    assert said(*OPENING, *OPENING, event("n", "a", user("next"))) == ["q", "a", "next"]


def test_a_sidechain_is_read_only_when_it_is_the_whole_file():
    side = [
        event("s", None, user("task"), isSidechain=True),
        event("t", "s", assistant("ok"), isSidechain=True),
    ]
    assert said(*side) == ["task", "ok"]
    assert said(*OPENING, *side) == ["q", "a"]


def test_nan_outside_the_message_does_no_harm():
    assert said(event("q", None, user("q"), toolUseResult={"ratio": float("nan")})) == ["q"]


@pytest.mark.parametrize(
    "line", [user("bare"), event("x", "a", type="user"), event("x", "a", user({"no": "type"}))]
)
def test_a_bad_event_is_named_by_its_line(line):
    with pytest.raises(InvalidMessage, match=r"^line 3 "):
        said(*OPENING, line)


def chained(*lines):
    """Each is a message, or the fields of an event."""
    return [
        event(n, n - 1 or None, line) if "role" in line else event(n, n - 1 or None, **line)
        for n, line in enumerate(lines, 1)
    ]


def queued(prompt, **fields):
    return {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt, **fields}}


def command(name, arguments=""):
    tags = f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>"
    return user(f"{tags}\n<command-args>{arguments}</command-args>")


def meta(words):
    return {"type": "user", "message": user(words), "isMeta": True}


OUTPUT = user("<local-command-stdout>Done</local-command-stdout>")


def test_a_prompt_typed_mid_turn_is_kept_in_its_place_but_notices_in_the_same_queue_are_not():
    start = [user("q"), assistant(call("t1")), user(result("t1"))]
    events = chained(
        *start,
        queued("<task-notification>built</task-notification>"),
        queued("built", commandMode="task-notification"),
        queued("from a peer", origin={"kind": "peer"}),
        queued("Skip the attic.", commandMode="prompt"),
        queued([text("And the shed.")], origin={"kind": "human"}, isMeta=True),
    )
    assert read_and_told(jsonl(*events)) == (
        [*start, user("Skip the attic."), user(text("And the shed."))],
        ["left out 3 lines of instructions, attachments and notices that the program added"],
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            [command("fix", "the <b> tag\nnow"), meta("Fix it."), assistant("a")],
            ["/fix the <b> tag\nnow", "a"],
        ),
        ([command("init"), meta("Write notes.")], ["/init"]),
        ([command("plan", "a move"), OUTPUT, assistant("a")], ["/plan a move", "a"]),
        ([command("model", "opus"), OUTPUT, user("q"), assistant("a")], ["q", "a"]),
        ([user("q"), command("cost"), OUTPUT, assistant("a")], ["q", "a"]),
        ([user("q"), assistant("a"), command("context"), OUTPUT, meta("12k used")], ["q", "a"]),
    ],
    ids=["task", "unanswered task", "task with output", "setting", "mid-turn", "report"],
)
def test_a_slash_command_is_kept_only_if_it_is_a_task(lines, expected):
    assert said(*chained(*lines)) == expected


def test_stream_json_is_read_without_its_subagents_and_has_no_gaps():
    def line(message, parent=None):
        return {"type": message["role"], "message": message, "parent_tool_use_id": parent, "session_id": "s"}

    main = [assistant(call("t1")), user(result("t1", "9 jars")), assistant(text("Nine."))]
    stream = [
        {"type": "system", "subtype": "init", "session_id": "s"},
        line(main[0]),
        line(user("Count the jars."), "t1"),
        *map(line, main[1:]),
        line(assistant("Still counting."), "t1"),
        {"type": "result", "subtype": "success", "result": "Nine."},
    ]
    assert read_and_told(jsonl(*stream)) == (main, ["left out 2 lines from subagents"])


def test_a_chain_that_runs_through_a_subagent_does_not_bring_its_lines():
    side = event("s", "a", user("task"), isSidechain=True)
    assert said(*OPENING, side, event("n", "s", user("next"))) == ["q", "a", "next"]


def test_each_kind_of_loss_is_told_once_with_its_count():
    events = [
        *OPENING,
        event("old", "a", user("old")),
        event("older", "old", assistant("older")),
        event("c", "a", command("model")),
        event("o", "c", OUTPUT),
        event("h", "o", type="hologram", text="Hello"),
        event("n", "h", user("next")),
        event("z", "lost", assistant("end")),
    ]
    assert sorted(told(*events, *events)) == [
        "bridged 1 gap in the chain of messages by going on from the line before",
        "left out 1 line of the unknown type 'hologram'",
        "left out 2 lines of local commands, shell commands and their output",
        "left out 2 lines on branches that were abandoned or rolled back",
    ]
    assert told({"type": "summary", "summary": "A title", "leafUuid": "a"}, *OPENING) == []


def test_a_file_of_commands_alone_says_why_nothing_is_imported():
    with pytest.raises(
        InvalidArgument, match="nothing in the file can be imported: left out 2 lines of local"
    ):
        said(*chained(command("exit"), OUTPUT))


def test_a_prompt_that_is_only_in_the_queue_is_told():
    def queued(content, taken_by):
        line = {"type": "queue-operation", "operation": "enqueue", "content": content}
        return [line, {"type": "queue-operation", "operation": taken_by}]

    attached = event(
        "m", "a", type="attachment", attachment={"type": "queued_command", "prompt": "And lids."}
    )
    assert told(*OPENING, *queued("And lids.", "remove")) == [
        "left out 1 prompt that Claude Code recorded only in its queue"
    ]
    assert told(*OPENING, *queued("And lids.", "remove"), attached) == []
    assert told(*OPENING, *queued("And lids.", "dequeue"), event("m", "a", user("And lids."))) == []
    assert told(*OPENING, *queued("<task-notification>Done.</task-notification>", "remove")) == []


def test_a_subagents_progress_is_counted_with_its_lines():
    progress = [event(kind, "a", data={"type": kind}) for kind in ("agent_progress", "hook_progress")]
    assert told(*OPENING, *progress) == ["left out 1 line from subagents"]
