"""`memstore report`, read as a browser would read it."""

import base64
import hashlib
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from memstore import Policy
from memstore.cli._report import gather
from support.commands import cli_fixture, everything_stored  # noqa: F401
from support.messages import assistant, call, chat, user

MARKUP = '</div></title></style><script>alert("x")</script><img src=x onerror=alert(1)>&amp;\u202e'


class Page(HTMLParser):
    """Its elements, each with its attributes and all the text inside it."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(html)
        assert self._open == []

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, "text": "", **dict(attrs)})
        if tag != "meta":
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self._open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def texts(self, name, value):
        return [element["text"] for element in self.elements if element.get(name) == value]

    def text(self, name, value):
        (only,) = self.texts(name, value)
        return only

    @property
    def listed(self):
        return [int(e["id"][8:]) for e in self.elements if e.get("id", "").startswith("message-")]


@pytest.fixture
def report(cli):
    def run(*arguments):
        ran = cli("report", *arguments, "-o", "-")
        assert (ran.code, ran.err) == (0, "")
        page = Page(ran.out)
        ids = {f"#{element.get('id')}" for element in page.elements}
        assert {element["href"] for element in page.elements if "href" in element} <= ids
        return page

    return run


def test_it_shows_where_each_message_went(report, sync_store, db):
    session = sync_store.session("s", policy=Policy(context_tokens=2000, keep_recent=2))
    session.append(*chat(10))
    session.redact(3)
    assert session.compact(lambda request: "Crates were moved.")
    session.rewind(session.append("Wrong question."))
    session.append(*chat(40, 10), assistant(call("c1")), "Well?")
    session.pin("rule", "Be brief.")
    log = "memstore:{s}:messages"
    db.lset(log, 5, json.dumps(json.loads(db.lindex(log, 5)) | {"aside": [[]]}, separators=(",", ":")))
    before, context, end = everything_stored(db), session.context(), session.status().summarized
    page = report("s")
    assert everything_stored(db) == before

    beside = page.text("id", "summary-1")
    assert "Crates were moved." in beside and f"#{end - 1}" in beside and f"#{end}" not in beside
    assert page.listed == list(range(103))
    assert "redacted" in page.text("id", "message-3") and "retracted" in page.text("id", "message-20")
    assert "set aside" in page.text("id", "message-5")
    assert page.texts("class", "omitted").count("left out") == context.omitted > 0
    assert f"{context.omitted} messages among" in page.text("class", "causes")
    assert context.repairs[0].detail in page.text("id", "repairs")
    assert "Pin ruleBe brief." in page.text("tag", "body")


def test_sizes_are_measured_where_there_is_usage_and_else_estimated(report, sync_store):
    session = sync_store.session("s", policy=Policy(keep_recent=1))
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 150, "cache_read_input_tokens": 750}
    session.append("Hi.", assistant("Hello.") | {"usage": usage}, *chat(10))
    (summary,) = session.compact(lambda request: "Crates were moved.").summaries
    last = session.append("And?", assistant("That is all."))
    since = sum(entry.tokens for entry in session.history(start=summary.end, before=last))
    page = report("s")
    assert page.texts("class", "measured")[:2] == [
        "Reply #1: 1,000 tokens, measured",
        "#1: 75% of 1,000 tokens",
    ]
    assert f"Reply #{last}: {summary.tokens + since:,} tokens, estimated" in page.texts("class", "estimated")
    assert "budget 50,000" in page.text("tag", "svg") and "threshold 30,000" in page.text("tag", "svg")


def test_what_users_wrote_stays_text(report, sync_store):
    def made_with(text):
        session = sync_store.owner(text).session(text, agent=text, policy=Policy(keep_recent=1))
        session.append(user(text), *chat(10), speaker=text)
        assert session.compact(lambda request: text)
        session.append(assistant(call(text, text, text=text)), "Well?")
        session.pin(text, text)
        session.remind(text)
        session.update(title=text)
        sync_store.owner(text).pin(f"{text}.", text)
        return report(text, "--agent", text, "--system", text)

    page, plain = made_with(MARKUP), made_with("plain")
    assert {(e["tag"], *e) for e in page.elements} == {(e["tag"], *e) for e in plain.elements}
    assert page.text("tag", "h1") == MARKUP.replace("\u202e", "\\u202e")
    digest = base64.b64encode(hashlib.sha256(page.text("tag", "style").encode()).digest()).decode()
    (policy,) = (element["content"] for element in page.elements if "http-equiv" in element)
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")


def test_a_long_session_is_cut_and_the_page_says_how_to_see_the_rest(report, cli, sync_store, monkeypatch):
    session = sync_store.session("s", policy=Policy(keep_recent=2))
    for start in range(0, 500, 50):
        session.append(*chat(50, start))
        assert session.compact(lambda request: "Crates were moved.")
    session.append("x" * 2500)
    monkeypatch.setattr(gather, "MOST_MESSAGES", 450)
    monkeypatch.setattr(gather, "MOST_SUMMARIES", 3)
    page, starts = report("s"), [summary.start for summary in session.summaries()]
    assert page.listed == list(range(starts[-3], 1001))
    assert f"Not on this page: #0 to #{starts[-3] - 1}" in page.text("tag", "body")
    assert "500 more characters: memstore show --retracted --from 1000 -n 1 s" in page.text(
        "id", "message-1000"
    )
    assert len(page.texts("class", "estimated")) <= 400
    assert report("s", "--from", 5).listed == list(range(5, starts[3]))
    assert report("s", "--from", 1000).listed == [1000]
    cli("report", "s", "--from", 1001).refused(2, "none is 1001")


def test_a_session_with_no_messages_or_no_room_has_a_page(report, sync_store):
    session = sync_store.session("s", context_tokens=500)
    session.pin("rule", "Be brief.")
    assert "Be brief." in report("s").text("tag", "body")
    session.append("Hi.")
    assert "No context can be built" in report("s", "--system", "word " * 2000).text("class", "causes")


def test_the_file_is_private_and_whole_or_untouched(cli, sync_store, db):
    sync_store.session("s").append(*chat(40))
    path = Path(cli("report", "s", "--json").json["path"])
    written = path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600 and Page(written).listed == list(range(80))
    cli("report", "s", "-o", "nowhere/s.html").refused(2, "No such file")
    db.lset("memstore:{s}:messages", 70, "{")
    cli("report", "s").refused(1, "did not write")
    assert path.read_text() == written and list(Path().glob(".memstore-*")) == []
