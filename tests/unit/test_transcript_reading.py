import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memstore import InvalidArgument, InvalidMessage
from memstore._formats.chat import to_anthropic
from memstore._transcripts import read_messages, scanner
from support.messages import assistant, call, result, text, user
from support.transcripts import as_file, jsonl, read

MESSAGES = [
    user("Привет\u2028世界\x85😀"),
    assistant("Looking.", call("t1", depth=1.5e-7, exact=True, none=None, big=2**70)),
    user(result("t1", '"quoted" \\ {}')),
]
LINES = jsonl(*MESSAGES)
SPELLINGS = {
    "lines": LINES,
    "bom": "\ufeff" + LINES,
    "joined files with boms": "".join("\ufeff" + jsonl(message) for message in MESSAGES),
    "crlf": LINES.replace("\n", "\r\n"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\t\n\n"),
    "no last newline": LINES[:-1],
    "escaped": "\n".join(map(json.dumps, MESSAGES)),
    "indented": "\n".join(json.dumps(message, indent=2) for message in MESSAGES),
    "array": json.dumps(MESSAGES),
    "indented array": json.dumps(MESSAGES, indent=1, ensure_ascii=False),
    "request": json.dumps({"max_tokens": 12345.5e10, "messages": MESSAGES, "tools": []}, indent=1),
    "capitals": LINES.replace('"user"', '"User"').replace('"assistant"', '"ASSISTANT"'),
}
ALPHABET = 'aя😀 \n\u2028"\\{]'


class Trickle(io.BytesIO):
    def __init__(self, content, step):
        super().__init__(content.encode())
        self.step = step

    def read(self, size):
        return super().read(self.step)


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_messages(content, tmp_path):
    (tmp_path / "t").write_bytes(content.encode())
    for file in (tmp_path / "t", "t", io.StringIO(content), Trickle(content, 1), Trickle(content, 7)):
        assert list(read_messages(file)) == MESSAGES


@pytest.mark.filterwarnings("ignore:left the field")
@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(ALPHABET),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(ALPHABET), inner),
        max_leaves=8,
    ),
    st.integers(1, 9),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_any_value_survives_any_chunking(value, step, indent, escaped):
    messages = [user("a") | {"extra": value}] * 2
    content = json.dumps(messages, indent=indent, ensure_ascii=escaped)
    assert list(read_messages(Trickle(content, step))) == messages


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n\r\n"])
def test_a_last_line_torn_anywhere_is_skipped_with_a_warning(ending):
    last = jsonl(MESSAGES[1] | ({} if ending else {"note": "é😀"})).encode().rstrip()
    for length in range(1, len(last)):
        with pytest.warns(UserWarning, match="line 4, the last, is cut short"):
            assert read(LINES.encode() + last[:length] + ending) == MESSAGES


def test_a_line_torn_anywhere_before_the_last_is_named():
    torn = jsonl(MESSAGES[1]).rstrip()
    for length in range(1, len(torn)):
        with pytest.raises(InvalidMessage, match=r"^line 5 "):
            read(LINES + "\n" + torn[:length] + "\n" + jsonl(user("last")))


def test_a_document_cut_anywhere_is_refused():
    for content in (json.dumps(MESSAGES, indent=1), json.dumps({"messages": MESSAGES})):
        for length in range(1, len(content)):
            with pytest.raises(InvalidMessage, match="ends too soon"):
                read(content[:length])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("{'role': 'user'}", "not valid JSON"),
        ('{"role": "user", "content": "a",}', "not valid JSON"),
        ("plain words", "not valid JSON"),
        ("42", "not a JSON object"),
        ('{"content": "a"}', "has no role"),
        ('{"role": "wizard", "content": "a"}', "role 'wizard'"),
        ('{"role": "user", "content": null}', "has the content None"),
        ('{"role": "user", "content": "a", "score": NaN}', "holds nan"),
        ('{"role": "user", "content": ' + "[" * 200_000 + "]" * 200_000 + "}", "nested"),
        ('{"role": "user", "content": ' + "9" * 5000 + "}", "too long a number"),
        ('{"role": "tool", "content": "a"}', "no tool_call_id"),
        ('{"role": "assistant", "tool_calls": [{}]}', "tool call without"),
        ('{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}', "input_audio"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_by_its_number(line, complaint):
    with pytest.raises(InvalidMessage, match=rf"^line 5 .*{complaint}"):
        read(LINES + "\r\n" + line + "\n")


def test_a_bad_message_in_a_document_is_named_by_line_and_item():
    with pytest.raises(InvalidMessage, match=r"^line 7, item 2 has no role"):
        read(json.dumps({"messages": [user("a"), {"text": "b"}]}, indent=1))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_other_encodings_are_named_as_the_cause(encoding):
    with pytest.raises(InvalidMessage, match=r"line 1 is not UTF-8.*UTF-16"):
        read(jsonl(user("a")).encode(encoding))


def test_a_stray_byte_is_named_by_its_line():
    with pytest.raises(InvalidMessage, match=r"^line 9001 is not UTF-8"):
        read(LINES.encode() * 3000 + jsonl(user("café")).encode("cp1252"))


def test_a_lone_surrogate_is_replaced():
    assert read(r'{"role": "user", "content": "a\ud83db \ud83d\ude00"}') == [user("a\ufffdb 😀")]


def test_a_value_over_the_limit_is_refused_without_reading_on(monkeypatch):
    monkeypatch.setattr(scanner, "MAX_VALUE_CHARACTERS", 2**20)
    file = as_file(LINES + jsonl(user("a" * 2**23)))
    with pytest.raises(InvalidMessage, match=r"line 4 .* limit"):
        list(read_messages(file))
    assert file.tell() < 2**21


def test_an_unknown_format_is_told_what_is_read():
    with pytest.raises(InvalidMessage, match=r"line 1, item 1 .*'mapping'.*Claude Code"):
        read('[{"title": "t", "mapping": {}}]')


def test_a_requests_system_prompt_comes_first_wherever_it_is():
    expected = [{"role": "system", "content": "Be brief."}, *MESSAGES]
    assert read(json.dumps({"system": "Be brief.", "messages": MESSAGES})) == expected
    assert read(json.dumps({"messages": MESSAGES, "system": "Be brief."})) == expected


THREE = [[user(f"q{n}"), user("again")] for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "content",
    [
        jsonl(*({"task": 1, "messages": messages} for messages in THREE)),
        json.dumps([{"messages": messages} for messages in THREE]),
        jsonl(*THREE),
        json.dumps(THREE),
        json.dumps([{"conversations": [{"from": "human", "value": m["content"]} for m in c]} for c in THREE]),
    ],
    ids=["lines", "document", "lines of arrays", "array of arrays", "sharegpt"],
)
def test_several_conversations_are_never_merged(content):
    with pytest.raises(InvalidArgument, match=r"holds 3 conversations.*--conversation N"):
        read(content)
    assert [read(content, number) for number in (1, 2, 3)] == THREE
    with pytest.raises(InvalidArgument, match="no conversation 4; the file holds 3"):
        read(content, 4)


def openai_call(arguments, call_id="c1"):
    return {"id": call_id, "type": "function", "function": {"name": "look", "arguments": arguments}}


def test_openai_calls_and_results():
    messages = [
        {"role": "developer", "content": "Be brief."},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [openai_call('{"q": 1}'), openai_call("", "c2")],
        },
        {"role": "tool", "tool_call_id": "c2", "name": "look", "content": ""},
        {"role": "tool", "tool_call_id": "c1", "content": [text("found")]},
        {"role": "assistant", "content": "Again.", "function_call": {"name": "look", "arguments": "{}"}},
        {"role": "function", "name": "look", "content": {"rows": 2}},
        {"role": "assistant", "content": None, "refusal": "No.", "tool_calls": None},
    ]
    expected = [
        {"role": "system", "content": "Be brief."},
        assistant(call("c1", q=1), call("c2")),
        user(result("c2", "")),
        user(result("c1", [text("found")])),
        assistant("Again.", call("look")),
        user(result("look", '{"rows":2}')),
        assistant("No."),
    ]
    assert list(map(to_anthropic, messages)) == read(jsonl(*messages)) == expected
    assert list(map(to_anthropic, expected)) == expected


@pytest.mark.parametrize("arguments", ['{"q": "unfinished', "[1]", '{"q": NaN}'])
def test_arguments_that_are_no_json_object_are_kept_as_text(arguments):
    message = {"role": "assistant", "tool_calls": [openai_call(arguments)]}
    assert read(jsonl(message)) == [assistant(call("c1", arguments=arguments))]


def test_openai_images_and_files():
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD", "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,REVG"}},
    ]
    assert read(jsonl(user(*parts)))[0]["content"] == [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"},
            "detail": "low",
        },
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "REVG"}},
    ]
