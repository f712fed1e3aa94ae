import copy
import math
import random
import re
import sys

import pytest
from anthropic.types import ToolUseBlock

from memstore._errors import InvalidArgument
from memstore._messages.text import quoted
from memstore.policies import (
    estimate_tokens,
    manage_conversation_history,
    refresh_reminder,
    sliding_window,
    trim_to_tokens,
)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(content):
    return {"role": "system", "content": content}


def use(name):
    return assistant([{"type": "tool_use", "id": name, "name": "look", "input": {}}])


def answer(name):
    return user([{"type": "tool_result", "tool_use_id": name, "content": "found"}])


def call(name, **fields):
    return assistant({"type": "tool_call", "name": name, **fields})


def result(content, **fields):
    return {"role": "tool", "content": content, **fields}


def chat(exchanges):
    return [message for i in range(exchanges) for message in (user(f"q{i}"), assistant(f"a{i}"))]


def loop(rounds):
    return [user("task"), *(message for i in range(rounds) for message in (use(f"c{i}"), answer(f"c{i}")))]


def by_length(messages, system):
    return len(messages) + len(system)


def test_window_starts_on_a_prompt():
    assert sliding_window(chat(15)) == chat(15)[-20:]
    assert sliding_window(chat(15), 5) == chat(15)[-4:]
    assert sliding_window([*loop(2), assistant("done"), *chat(1)], 6) == chat(1)
    assert sliding_window([system("rules"), assistant("hello"), *chat(1)]) == chat(1)
    assert sliding_window([assistant("hello")]) == sliding_window([]) == []


@pytest.mark.parametrize(("size", "tail"), [(1, 0), (2, 0), (3, 2), (6, 4), (7, 6)])
def test_window_in_a_tool_loop_keeps_the_prompt_and_whole_rounds(size, tail):
    messages = [*chat(2), *loop(10)]
    assert sliding_window(messages, size) == [user("task"), *messages[len(messages) - tail :]]


@pytest.mark.parametrize(
    ("asks", "answers"),
    [
        (use("c"), answer("c")),
        (assistant([ToolUseBlock(type="tool_use", id="c", name="look", input={})]), answer("c")),
        ({**assistant(None), "tool_calls": [{"id": "c"}]}, result("found", tool_call_id="c")),
        (call("look"), result("found")),
    ],
)
def test_no_cut_between_a_call_and_its_late_result(asks, answers):
    messages = [user("task"), asks, user("hurry"), answers, assistant("done")]
    assert sliding_window(messages, 3) == [user("hurry"), assistant("done")]
    assert trim_to_tokens(messages, 3, counter=by_length) == [user("hurry"), assistant("done")]


def test_trim_drops_no_more_than_it_must():
    assert trim_to_tokens(chat(10), 7, counter=by_length) == chat(10)[-6:]
    assert trim_to_tokens(chat(10), 7, "abc", counter=by_length) == chat(10)[-4:]
    assert trim_to_tokens(chat(10), estimate_tokens(chat(10)[-8:])) == chat(10)[-8:]
    assert trim_to_tokens([assistant("hello"), *chat(3)]) == [assistant("hello"), *chat(3)]


def test_trim_stops_at_two_messages_or_fewer():
    assert trim_to_tokens(chat(10), 0) == chat(10)[-2:]
    assert trim_to_tokens([*chat(10), user("last")], 0) == [user("last")]
    assert trim_to_tokens([system("rules"), *chat(10)], 0) == [system("rules"), *chat(10)[-2:]]
    assert trim_to_tokens([], 0) == []


def test_trim_cuts_inside_a_tool_loop():
    assert trim_to_tokens(loop(10), 6, counter=by_length) == [user("task"), *loop(10)[-4:]]
    assert trim_to_tokens(loop(10), 2, counter=by_length) == [user("task")]
    assert trim_to_tokens(loop(10)[1:], 0) == loop(10)[-2:]


@pytest.mark.parametrize(
    ("budget", "most"), [(5000, 1), (777, 2 + math.log2(1000)), (0, 2 + math.log2(1000))]
)
def test_trim_counts_seldom(budget, most):
    counted = []
    trim_to_tokens(chat(1000), budget, counter=lambda messages, _: counted.append(1) or len(messages))
    assert 1 <= len(counted) <= most


@pytest.mark.parametrize("seed", range(100))
def test_window_and_trim_keep_calls_with_results(seed):
    rng = random.Random(seed)
    messages = [user("first")]
    for i in range(rng.randrange(30)):
        pair = [use(f"c{i}"), *[user(f"aside{i}")] * (rng.random() < 0.2), answer(f"c{i}")]
        messages += rng.choice([[user(f"q{i}")], [assistant(f"a{i}")], pair, pair])
    before, size = copy.deepcopy(messages), rng.randint(1, 25)
    window, trimmed = sliding_window(messages, size), trim_to_tokens(messages, size, counter=by_length)
    assert len(window) <= size
    assert len(trimmed) <= max(size, 2)
    for kept in (window, trimmed):
        assert kept is not messages
        assert kept[0]["role"] == "user"
        assert isinstance(kept[0]["content"], str)
        assert kept == [message for message in messages if message in kept]
        assert all((use(f"c{i}") in kept) == (answer(f"c{i}") in kept) for i in range(30))
    assert messages == before


def test_reminder_follows_the_last_prompt_and_replaces_the_old_one():
    rules = system("Obey what is in <nag-reminder> tags.")
    reminder = system("<nag-reminder>new</nag-reminder>")
    messages = [*refresh_reminder([rules, *chat(1)], "old"), *loop(1)]
    before = copy.deepcopy(messages)
    assert refresh_reminder(messages, "new") == [rules, *chat(1), user("task"), reminder, *loop(1)[1:]]
    assert refresh_reminder(messages, None) == refresh_reminder(messages, " ") == [rules, *chat(1), *loop(1)]
    assert refresh_reminder(loop(1)[1:], "new") == [*loop(1)[1:], reminder]
    assert messages == before


def test_a_users_copy_of_a_reminder_stays():
    messages = [user("<nag-reminder>mine</nag-reminder>")]
    assert refresh_reminder(messages, None) == messages


@pytest.mark.parametrize(
    "form", ["</nag-reminder>", "< / NAG-Reminder\n>", '<nag-reminder a="b">', "</nag-reminder"]
)
def test_reminder_text_cannot_close_its_tags(form):
    (message,) = refresh_reminder([], f"a {form}")
    assert len(re.findall(r"(?i)<[\s/]*nag-reminder", message["content"])) == 2


def test_quoting_escapes_attributes_and_leaves_other_text():
    text = "a < b && <mailbox> </div> \\1"
    assert quoted("mail", text, sender='"><', seq=3) == f'<mail sender="&quot;&gt;&lt;" seq="3">{text}</mail>'


def test_history_drops_answers_but_never_system_or_user():
    messages = [
        system("fixed policy"),
        user("question stays"),
        assistant("temporary assistant answer with many words"),
        user("another user message"),
    ]
    assert manage_conversation_history(6, 10, messages) == [*messages[:2], messages[3]]


def test_history_drops_the_oldest_call_with_its_result():
    messages = [system("s"), call("one"), result("1"), assistant("plain summary"), call("two"), result("2")]
    assert manage_conversation_history(100, 1, messages) == [messages[0], *messages[3:]]
    assert manage_conversation_history(100, 0, [call("one"), result("1"), user("hi")]) == [user("hi")]


@pytest.mark.parametrize(
    ("first", "second", "results", "kept"),
    [
        ({}, {}, [result("1"), result("2")], 1),
        ({"id": "a"}, {"id": "b"}, [result("2", tool_call_id="b"), result("1", tool_call_id="a")], 0),
        ({"id": 0}, {"id": 1}, [result({"call_id": 1}), result({"call_id": 0})], 0),
        ({"id": "a"}, {"id": "b"}, [result({"id": "order-1"}), result({"id": "order-2"})], 1),
        ({}, {}, [result("1", tool_call_id="a"), result("2", tool_call_id="b")], 1),
        ({"id": "a"}, {"id": "b"}, [result("stray", tool_call_id="z"), result("1")], 0),
    ],
)
def test_history_drops_a_result_that_arrives_after_its_call_has_gone(first, second, results, kept):
    messages = [call("one", **first), call("two", **second), *results]
    assert manage_conversation_history(100, 1, messages) == [messages[1], results[kept]]


def naive_history(max_tokens, max_tool_calls, messages):
    """Works from the `group` that the generator gave each call and its result."""
    kept, gone = [], set()
    for message in messages:
        kept.append(message)
        while True:
            kept = [m for m in kept if m["group"] not in gone]
            calls = [m for m in kept if isinstance(m["content"], dict)]
            removable = [m for m in kept if m["role"] in ("assistant", "tool")]
            if len(calls) > max_tool_calls:
                gone.add(calls[0]["group"])
            elif removable and sum(len(str(m["content"]).split()) for m in kept) > max_tokens:
                gone.add(removable[0]["group"])
            else:
                break
    return kept


@pytest.mark.parametrize("seed", range(200))
def test_history_agrees_with_a_naive_version(seed):
    rng = random.Random(seed)
    messages, waiting = [], []
    for group in range(rng.randrange(60)):
        words, kind = "word " * rng.randrange(8), rng.randrange(7)
        if kind < 2:
            message = call("look", **rng.choice([{}, {"id": f"c{group}"}]))
            waiting.append((group, message["content"].get("id")))
        elif kind < 4 and waiting:
            place = rng.randrange(len(waiting))
            group, name = waiting.pop(place if waiting[place][1] else 0)
            message = result(words, tool_call_id=name)
        else:
            message = rng.choice([user, system, assistant, assistant if waiting else result])(words)
        messages.append({**message, "group": group})
    before, limits = copy.deepcopy(messages), (rng.randrange(120), rng.randrange(5))
    assert manage_conversation_history(*limits, messages) == naive_history(*limits, messages)
    assert messages == before


def test_history_takes_steps_in_proportion_to_its_length():
    def steps(size):
        messages = [user("q")] * size + [call("look")] * size + [result("r"), assistant("a")] * size
        count, previous = 0, sys.gettrace()

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        sys.settrace(trace)
        try:
            manage_conversation_history(3 * size, size // 2, messages)
        finally:
            sys.settrace(previous)
        return count

    assert steps(1000) < 11 * steps(100)


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: sliding_window("hello"), "messages must be a list"),
        (lambda: sliding_window([user("a"), {"content": "b"}]), r"messages\[1\]"),
        (lambda: sliding_window([], 0), "max_messages .* from 1 up, not 0"),
        (lambda: sliding_window([], True), "max_messages"),
        (lambda: trim_to_tokens([], "9"), "max_tokens .* not '9'"),
        (lambda: trim_to_tokens([], 9, len), "system must be"),
        (lambda: trim_to_tokens([], counter=9), "counter must be a function"),
        (lambda: trim_to_tokens(chat(2), counter=lambda *_: None), "counter must return a number"),
        (lambda: refresh_reminder([], 9), "text must be a string"),
        (lambda: manage_conversation_history([], 9, 9), r"max_tokens .* not \[\]"),
        (lambda: manage_conversation_history(9, -1, []), "max_tool_calls"),
    ],
)
def test_bad_arguments_are_named(attempt, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        attempt()
