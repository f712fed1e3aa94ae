"""Where `cache=` puts its markers, and what the stand-in then serves from its cache."""

import contextlib

import pytest

from memstore import InvalidArgument
from memstore.cli import main
from memstore.testing import check_request
from support.histories import MARKER, code_calling
from support.messages import FILLER, assistant, blocks, call, chat, dump, result, text, thinking, user

HOUR = MARKER | {"ttl": "1h"}
RULES = "Answer as the shop's assistant. " * 200
LOOK = {"name": "look", "input_schema": {"type": "object"}}


def marked(request):
    """What has a marker, in the API's order, with each one's lifetime."""
    parts = [
        *request.get("tools", ()),
        *blocks([request.get("system"), request["messages"]], "text", "tool_result"),
    ]
    return [
        (part.get("name") or part.get("text", "result")[:12], part["cache_control"].get("ttl", "5m"))
        for part in parts
        if part.get("cache_control")
    ]


@pytest.fixture
def session(sync_store):
    return sync_store.session("s")


@pytest.mark.parametrize(("cache", "ttl"), [(True, "5m"), ("1h", "1h")])
def test_markers_go_after_the_system_before_the_reminder_and_at_the_end(store, cache, ttl):
    session = store.session("s")
    session.remind("Be kind.")
    session.append(*chat(1), "Go.", assistant(call("a")), user(result("a")))
    plain = dump(session.context(system="Rules.", tools=[LOOK]))
    context = session.context(system="Rules.", tools=[LOOK], cache=cache)
    assert marked(context) == [("Rules.", ttl), ("Go.", ttl), ("result", ttl)]
    assert dump(session.context(system="Rules.", tools=[LOOK])) == plain and "cache_control" not in plain


def test_the_last_free_marker_goes_where_the_next_request_will_be_the_same(session):
    session.remind("Be kind.")
    session.append("Go.")
    system = [text(f"Rule {number}.", cache_control=MARKER) for number in range(3)]
    assert marked(session.context(system=system, cache=True))[3:] == [("Go.", "5m")]


def test_no_marker_goes_where_the_api_takes_none(session):
    session.append("Go.", assistant(thinking(), *code_calling("srvtoolu_1", "a")), user(result("a")))
    context = session.context(
        tools=[LOOK, LOOK | {"name": "later", "defer_loading": True, "cache_control": MARKER}], cache=True
    )
    assert (check_request(context), marked(context)) == ([], [("look", "5m")])
    assert blocks(context, "server_tool_use")[0]["cache_control"] == MARKER


def test_with_the_caller_s_own_there_are_four_at_most_and_long_ones_come_first(session):
    for number, marker in enumerate([MARKER, MARKER, HOUR, {}, {"type": "odd"}]):
        session.append(user(text(f"Part {number}.", cache_control=marker)), assistant("Read."))
    session.append("Go.")
    context = session.context(system="Rules.", tools=[LOOK | {"cache_control": MARKER}], cache=True)
    assert marked(context) == [("look", "1h"), ("Rules.", "1h"), ("Part 2.", "1h"), ("Go.", "5m")]
    assert marked(session.context()) == [("Part 0.", "1h"), ("Part 1.", "1h"), ("Part 2.", "1h")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("Part 2.", "5m"), ("Part 3.", "5m"), ("Part 4.", "5m"), ("Go.", "5m")]),
        ({"cache": False}, [(f"Part {n}.", "5m") for n in (1, 2, 3, 4)]),
        ({"cache_control": HOUR}, [(f"Part {n}.", "1h") for n in (2, 3, 4)]),
    ],
)
def test_run_places_markers_unless_it_is_told_otherwise(session, model, options, expected):
    for number in range(5):
        session.append(user(text(f"Part {number}.", cache_control=MARKER)), assistant("Read."))
    session.run(model.client(), "Go.", model="m", max_tokens=9, **options)
    assert (marked(model.requests[0]), model.refusals) == (expected, [])


@pytest.mark.parametrize("cache", ["2h", 1, None, "True"])
def test_a_bad_cache_is_refused_before_anything_is_stored(session, model, cache):
    with pytest.raises(InvalidArgument, match='True, False or "1h"'):
        session.run(model.client(), "Go.", model="m", max_tokens=9, cache=cache)
    assert not session.status().exists


def input_of(session):
    usages = [entry.reply["usage"] for entry in session.history() if entry.reply]
    read = sum(usage["cache_read_input_tokens"] for usage in usages)
    return read, read + sum(usage["input_tokens"] + usage["cache_creation_input_tokens"] for usage in usages)


@pytest.mark.parametrize("calls", [0, 1, 15])
def test_thirty_turns_with_a_reminder_are_mostly_read_from_the_cache(session, model, calls):
    session.remind("Update the task list.")
    for turn in range(30):
        model.script(*[[call(f"c{turn}_{n}") for n in range(calls)]] * bool(calls), FILLER * 3)
        session.run(
            model.client(), f"{turn}: {FILLER * 3}", system=RULES, tools=[LOOK], model="m", max_tokens=9
        )
    read, total = input_of(session)
    assert (read / total > 0.85, session.status().cache_share, model.refusals) == (True, read / total, [])


def test_so_are_thirty_with_recall_but_for_the_passages(sync_store, model):
    session, recalled = sync_store.session("s", context_tokens=12_000), 0
    session.append(*chat(300))
    assert session.compact(lambda request: "Short.")
    for turn in range(30):
        prompt = f"What was in q{turn * 9 + 1} about the crates?"
        session.run(model.client(), prompt, recall=prompt, system=RULES, model="m", max_tokens=9)
        passages = model.requests[-1]["messages"][-1]["content"][0]["text"]
        assert f"q{turn * 9 + 1}:" in passages
        recalled += len(passages) // 4
    read, total = input_of(session)
    assert read / (total - recalled) > 0.85


def test_status_and_doctor_tell_of_long_requests_that_read_nothing(session, model, capsys, monkeypatch, url):
    def ask(**options):
        session.run(model.client(), "Go.", system=RULES * 4, model="m", max_tokens=9, **options)

    def said(*arguments):
        monkeypatch.setattr("sys.argv", ["memstore", *arguments, "s"])
        with contextlib.suppress(SystemExit):
            main()
        return " ".join(capsys.readouterr().out.split())

    monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
    session.append("Hello.")
    assert session.status().cache_share is None
    for _ in range(5):
        ask(cache=False)
    assert "last 5 long requests read nothing" in said("doctor")
    ask(), ask()
    assert "prompt cache" not in said("doctor")
    assert "14% of its replies' input was read" in said("status")
