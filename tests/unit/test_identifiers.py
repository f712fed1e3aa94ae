import json
import tracemalloc

import pytest

from memstore._compaction.identifiers import collect_identifiers
from memstore._messages.tokens import estimate_text
from support.messages import assistant, call, result, thinking, user


def collect(*messages, earlier=(), tokens=1000):
    return collect_identifiers(messages, earlier, tokens)


def listing(*words):
    return user(result("c1", json.dumps(words)))


@pytest.mark.parametrize(
    "word",
    [
        *("ZFA04Y", "HATHAU", "JFK", "mia_li_3668", "ORD-2024-117", "#4471", "78750", "9f8e7d6c"),
        *("123e4567-e89b-12d3-a456-426614174000", "ann.lee+x@example.org", "https://example.org/a?b=1&c=2"),
        *("src/app/main.py", "/etc/hosts", "~/.ssh/config", "README.md", "max_retries", "10.0.0.12:8080"),
        *("2024-05-20", "v1.2.3", "$1,203.50", "€40", "14:30", "15%"),
    ],
)
@pytest.mark.parametrize("sentence", ["Then use {}.", "Use ({}), please", "Номер {}, спасибо", "编号是{}。"])
def test_an_identifier_is_kept_whole(word, sentence):
    assert collect(user(sentence.format(word))) == (word,)


def test_prose_and_json_keys_are_not_identifiers():
    body = json.dumps({"first_name": "Мия", "address1": "north\nside", "seats": 2})
    messages = [
        user("Well, I'd say it's OK... 2 or 3."),
        assistant(call("toolu_01", "get_user")),
        user(result("toolu_01", body)),
    ]
    assert collect(*messages) == ()


def test_arguments_and_results_count_but_not_thinking_or_the_system_prompt():
    messages = [
        {"role": "system", "content": "Example: AAA111"},
        assistant(thinking(words="BBB222"), call("c1", note="first\nCCC333")),
        listing("DDD444", "2024-05-20T10:00:00Z"),
    ]
    assert set(collect(*messages)) == {"CCC333", "DDD444", "2024-05-20"}


@pytest.mark.parametrize("tokens", [-5, 0, 1, 10, 100, 555])
def test_the_list_is_bounded_and_uses_its_room(tokens):
    kept = collect(listing(*(f"ID{number}X" for number in range(1000))), tokens=tokens)
    assert len(set(kept)) == len(kept)
    assert tokens - 10 < estimate_text(" ".join(kept)) <= max(0, tokens)


def test_one_kind_cannot_push_out_the_others():
    earlier = ("credit_card_4421486", "2024-05-20", "ZFA04Y", "src/main.py")
    for batch in range(10):
        flights = [f"HAT{batch}{number:02}" for number in range(100)]
        kept = collect(
            assistant(" ".join(flights)), listing(*flights, *range(100, 300)), earlier=earlier, tokens=120
        )
        assert {"credit_card_4421486", "2024-05-20", "ZFA04Y", "src/main.py", flights[0]} <= set(kept)
        earlier = kept


def test_what_was_said_goes_before_what_was_listed_and_the_newer_first():
    kept = collect(
        user("HAT001"), assistant(call("c1", id="HAT002")), listing("HAT003", "HAT004"), earlier=("HAT005",)
    )
    assert kept == ("HAT002", "HAT001", "HAT005", "HAT003", "HAT004")


def test_names_get_more_of_the_room_than_amounts():
    kept = collect(listing(*range(100, 200), *(f"HAT{number}" for number in range(100, 200))), tokens=200)
    amounts = sum(word.isdigit() for word in kept)
    assert 0 < 3 * amounts < len(kept) - amounts


@pytest.mark.parametrize(
    "unit", ["a", "1", "A", ".", '"', '"a', " ", "\\", ",000", "1,", "2024-05-20T", "[call "]
)
def test_huge_repetitive_text_is_read(unit):
    """At this size, quadratic time would run into the suite's timeout."""
    assert "ZFA04Y" in collect(user(f'"a"{unit * (2**20 // len(unit))} ZFA04Y'))


def test_a_word_too_long_to_be_an_identifier_is_left_out_cheaply():
    message = user("ab1" * 2**20)
    tracemalloc.start()
    try:
        assert collect(message) == ()
        assert tracemalloc.get_traced_memory()[1] < 4 * len(message["content"])
    finally:
        tracemalloc.stop()
