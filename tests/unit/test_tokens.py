import base64
import io
import json
import os
import random
import uuid
from pathlib import Path
from statistics import median

import pytest
from anthropic.types import TextBlock
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from memstore._messages.tokens import (
    estimate_block,
    estimate_message,
    estimate_overhead,
    estimate_text,
    estimate_tokens,
)

NOISE = random.Random(0).randbytes(1600)
# Each text with its count under the newer tokenizer, from ctok 1.3.0.
SAMPLES = [
    (
        52,
        "I checked the booking, and the flight to Denver leaves at seven tomorrow morning. "
        "Shall I move you to an aisle seat, or keep the one that you have?",
    ),
    (
        33,
        "def total(orders):\n"
        "    return sum(order.price * order.count for order in orders if not order.cancelled)\n",
    ),
    (48, '{"order_id": "A-10442", "items": [{"sku": "KB-7", "count": 2, "price": 49.5}], "paid": true}'),
    (39, "Ich habe die Buchung geprüft: Der Flug nach München startet morgen früh um sieben Uhr."),
    (42, "Я проверил бронирование: рейс в Казань вылетает завтра в семь утра. Пересадить вас к проходу?"),
    (44, "我查过您的订单了，飞往成都的航班明天早上七点起飞。需要帮您换到靠过道的座位吗？"),
    (42, "ご予約を確認しました。札幌行きの便は明日の朝七時に出発します。通路側の席に変更しますか？"),
    (
        65,
        "예약을 확인했습니다. 부산행 항공편은 내일 아침 일곱 시에 출발합니다. "
        "통로 쪽 좌석으로 바꿔 드릴까요?",
    ),
    (60, "لقد راجعت الحجز، وتغادر الرحلة إلى عمان غدا في السابعة صباحا. هل تريد مقعدا بجانب الممر؟"),
    (65, "मैंने बुकिंग देख ली है। दिल्ली की उड़ान कल सुबह सात बजे रवाना होगी। क्या आपकी सीट बदल दूँ?"),
    (24, "🛫🧳🌍🥳🦊🍜🚲🧭"),
]
SAMPLES.append((2069, NOISE.hex()))
SAMPLES.append((2030, base64.b64encode(NOISE).decode()))
SAMPLES.append((1285, str(int.from_bytes(NOISE))))
SAMPLES.append((2707, " ".join(str(uuid.UUID(bytes=NOISE[i : i + 16])) for i in range(0, 1600, 16))))

FIELDS = ["type", "text", "content", "source", "data", "input", "name", "signature", "citations", "title"]
TYPES = ["text", "image", "document", "tool_use", "tool_result", "thinking", "search_result", "base64", "new"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*TYPES, "\ud800", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=10,
)
BLOCKS = st.fixed_dictionaries({"type": st.sampled_from(TYPES)}, optional=dict.fromkeys(FIELDS[1:], VALUES))


def media(kind, picture, form, **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return {"type": kind, "source": {"type": "base64", "data": base64.b64encode(file.getvalue()).decode()}}


@pytest.mark.parametrize(("count", "text"), SAMPLES, ids=range(len(SAMPLES)))
def test_text_is_a_little_above_the_newer_tokenizer(count, text):
    assert count <= estimate_text(text) <= 2 * count


def test_a_longer_text_never_costs_less():
    text = "".join(text[:150] for _, text in SAMPLES)
    costs = [estimate_text(text[:size]) for size in range(len(text))]
    assert costs[0] == 0
    assert costs == sorted(costs)


@pytest.mark.parametrize("piece", ["🦊", " hq", " twelve o'clock."])
def test_long_text_costs_in_proportion(piece):
    assert estimate_text(piece * 320_000) == pytest.approx(100 * estimate_text(piece * 3200), rel=0.001)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(BLOCKS | VALUES, max_size=4), VALUES, st.lists(VALUES, max_size=2))
def test_any_json_adds_up_exactly(blocks, system, tools):
    costs = [estimate_block(block) for block in blocks]
    assert all(type(cost) is int and cost >= 0 for cost in costs)
    message = {"role": "user", "content": blocks}
    assert estimate_message(message) == estimate_message({"content": []}) + sum(costs)
    result = {"type": "tool_result"}
    assert estimate_block({**result, "content": blocks}) == estimate_block(result) + sum(costs)
    total = estimate_overhead(system, tools) + 2 * estimate_message(message)
    assert estimate_tokens([message, message], system, tools) == total


def test_a_string_equals_one_text_block():
    forms = [
        "Hello there",
        [{"type": "text", "text": "Hello there"}],
        [TextBlock(type="text", text="Hello there")],
    ]
    assert len({estimate_message({"content": content}) for content in forms}) == 1


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"type": "new", "content": inner}])
def test_deep_nesting_does_not_raise(wrap):
    value = "x"
    for _ in range(5000):
        value = wrap(value)
    assert estimate_block(value) > 0


def test_images_cost_by_area_up_to_a_cap():
    flat = media("image", Image.new("L", (280, 281)), "PNG")
    noisy = media("image", Image.effect_noise((280, 281), 90), "PNG")
    assert 110 <= estimate_block(flat) == estimate_block(noisy) < 120
    huge = media("image", Image.new("1", (4000, 4000)), "PNG")
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    assert 4784 <= estimate_block(huge) == estimate_block(linked) < 4800


def test_pdfs_cost_by_page_wherever_they_are():
    page = Image.effect_noise((600, 600), 90)
    one = media("document", page, "PDF")
    four = media("document", page, "PDF", save_all=True, append_images=[page] * 3)
    assert 1600 < estimate_block(one) < 4000
    assert estimate_block(four) == pytest.approx(4 * estimate_block(one), rel=0.05)
    fetched = {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": one}}
    assert 0 < estimate_block(fetched) - estimate_block(one) < 100
    assert estimate_block({"type": "document", "source": {"type": "file"}}) > estimate_block(one)


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: {"type": "document", "source": {"type": "text", "data": text}},
        lambda text: {
            "type": "document",
            "source": {"type": "content", "content": [{"type": "text", "text": text}]},
        },
        lambda text: {"type": "search_result", "source": "wiki", "content": [{"type": "text", "text": text}]},
        lambda text: {"type": "thinking", "thinking": text, "signature": "c2ln"},
        lambda text: {"type": "tool_use", "name": "write", "input": {"body": text}},
        lambda text: {"type": "bash_code_execution_tool_result", "content": {"stdout": text}},
        lambda text: {"type": "not_invented_yet", "parts": [text]},
    ],
)
def test_text_counts_once_in_any_block(holding):
    text = "Где мой заказ? " * 200
    assert 0 < estimate_block(holding(text)) - estimate_text(text) < 100


def test_hidden_thinking_counts_by_its_encrypted_size():
    omitted = {"type": "thinking", "thinking": "", "signature": "A" * 8000}
    assert 2000 < estimate_block(omitted) == estimate_block({"type": "redacted_thinking", "data": "A" * 8000})


def test_tools_bring_hidden_prompts():
    tool = {"name": "look", "input_schema": {"type": "object"}}
    assert estimate_overhead(None, None) == estimate_overhead("", []) < 600 < estimate_overhead(None, [tool])
    assert 0 < estimate_overhead(None, [tool, tool]) - estimate_overhead(None, [tool]) < 50
    assert estimate_overhead(None, [{"type": "web_search_20250305", "name": "web_search"}]) > 2200


@pytest.mark.skipif("MEMSTORE_TEST_DATA" not in os.environ, reason="set MEMSTORE_TEST_DATA to run")
def test_recorded_requests_with_text_and_client_tools():
    def plain(content):
        return not isinstance(content, list) or all(
            block["type"] in ("text", "tool_use", "tool_result") and plain(block.get("content"))
            for block in content
        )

    lines = Path(os.environ["MEMSTORE_TEST_DATA"], "recorded.jsonl").read_bytes().splitlines()
    ratios = [
        estimate_tokens(**row["request"]) / row["input_tokens"]
        for row in map(json.loads, lines)
        if row.get("input_tokens", 0) >= 100
        and all(plain(message["content"]) for message in row["request"]["messages"])
        and all(tool.get("type", "custom") == "custom" for tool in row["request"]["tools"] or [])
    ]
    assert sum(ratio < 1 for ratio in ratios) <= 0.03 * len(ratios)
    assert median(ratios) <= 1.45
