"""The support app as real processes: through its routes, in a browser, and from its launcher."""

import importlib
import itertools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from memstore._local import LocalServer
from memstore._messages.text import text_of
from memstore.testing import Reply, StandIn
from memstore.testing._http import Exchange
from support.browser import chromium
from support.messages import dump

EXAMPLES = Path(__file__).parents[1] / "examples"
SERVE = ("-m", "uvicorn", "--app-dir", EXAMPLES, "support_app.app:app", "--host", "127.0.0.1", "--port", 0)


@pytest.fixture
def model(monkeypatch):
    """The app's own stand-in, without its pauses. It echoes a prompt that starts with "q"."""
    monkeypatch.syspath_prepend(EXAMPLES)
    reply_to = importlib.import_module("support_app.stand_in").reply_to

    def respond(request):
        last = text_of(request["messages"][-1])
        return f"Re: {last}" if last.startswith("q") else reply_to(request["messages"])

    with StandIn(respond, delay=0.02) as stand_in:
        yield stand_in
    assert stand_in.refusals == []


@pytest.fixture
def replicas(processes, model):
    started = [processes.python(*SERVE, **model.env) for _ in range(2)]
    for replica in started:
        replica.url = re.search(r"running on (\S+)", replica.wait_for("Press CTRL+C").output)[1]
    yield started
    for replica in started:
        assert "Traceback" not in replica.output, replica.output


@pytest.fixture
def http():
    with httpx2.Client(timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def gate(monkeypatch):
    """The stand-in halts after each piece of a reply that holds a "|", until `gate.release()`."""
    semaphore, send_event = threading.Semaphore(0), Exchange.send_event

    def send_and_halt(exchange, event, **options):
        send_event(exchange, event, **options)
        if "|" in dump(event):
            semaphore.acquire()

    monkeypatch.setattr(Exchange, "send_event", send_and_halt)
    yield semaphore
    semaphore.release(10)


def events(http, chat, count, **headers):
    """The first `count` of the stream, each with its id."""
    with http.stream("GET", f"{chat}/events", headers=headers) as stream:
        fields = (line.split(": ", 1)[1] for line in stream.iter_lines() if line.startswith(("id:", "data:")))
        return [(next(fields), json.loads(next(fields))) for _ in range(count)]


def test_the_routes_on_two_replicas(replicas, model, http, sync_store):
    path = "/chats/" + http.post(f"{replicas[0].url}/chats").json()["id"]
    chats = [replica.url + path for replica in replicas]

    def post(chat, text, key=None, **body):
        return http.post(
            f"{chat}/messages", json={"text": text, **body}, headers={"Idempotency-Key": key or text}
        )

    # Each question goes to both replicas at once, as an impatient client's retries would.
    sends = list(itertools.product(["q1", "q2", "q3", "q4"], chats))
    with ThreadPoolExecutor(len(sends)) as pool:
        answers = list(pool.map(lambda send: post(send[1], send[0]).json()["text"], sends))
    assert answers == [f"Re: {question}" for question, _ in sends]
    assert (len(model.requests), model.peak_concurrency) == (4, 1)
    seen = events(http, chats[0], 8)
    texts = [event["message"]["text"] for _, event in seen]
    assert texts[1::2] == [f"Re: {question}" for question in texts[::2]]
    assert events(http, chats[1], 5, **{"Last-Event-ID": seen[2][0]}) == seen[3:]
    assert http.get(f"{chats[1]}/events", headers={"Last-Event-ID": "nonsense"}).status_code == 400

    edits = [post(chat, "q5", replaces=[6, 8]).json()["text"] for chat in chats]
    history = [text_of(entry.message) for entry in sync_store.session(path[7:]).history()]
    assert (edits, history, len(model.requests)) == (["Re: q5"] * 2, [*texts[:6], "q5", "Re: q5"], 5)

    model.script(Reply(status=400))
    broken = post(chats[0], "Break.")
    assert (broken.status_code, broken.json()) == (502, {"error": "BadRequestError"})
    assert post(chats[1], "Another text", key="q5").status_code == 409
    replicas[0].kill()
    url, chat = replicas[1].url, chats[1]
    assert "shipped on Monday" in post(chat, "Where is A-17?").json()["text"]
    assert "Break." not in dump(model.requests[-1]) and "q5" in dump(model.requests[-1])

    assert post(chat, "A refund, please.").json()["stop_reason"] == "pending"
    (call,) = sync_store.session(path[7:]).pending_calls()
    decisions = [
        http.post(f"{chat}/decisions", json={"call_id": call["id"], "approve": approve})
        for approve in (True, True, False)
    ]
    assert [each.status_code for each in decisions] == [200, 200, 409]
    assert replicas[1].output.count("Refunding 40 euros") == 1

    bobs = sync_store.owner("bob").session()
    bobs.append("Private.")
    others = f"{url}/chats/{bobs.id}"
    tries = [
        http.get(f"{others}/events"),
        post(others, "q6"),
        http.post(f"{others}/stop"),
        http.delete(others),
    ]
    assert [each.status_code for each in tries] == [404] * 4
    assert [each["id"] for each in http.get(f"{url}/chats").json()["chats"]] == [path[7:]]

    assert http.delete(chat, headers={"Origin": "http://elsewhere.test"}).status_code == 403
    assert http.get(chat, headers={"Host": "elsewhere.test"}).status_code == 400
    assert "default-src 'none'" in http.get(url).headers["Content-Security-Policy"]
    assert (http.delete(chat).status_code, http.get(chat).status_code) == (204, 404)


def say(tab, text):
    tab.get_by_label("Message").fill(text)
    press(tab, "Send")


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).last.click()


def all_show(tabs, texts):
    for tab in tabs:
        expect(tab.locator("#messages .text")).to_have_text(texts)
        expect(tab.locator("#live")).to_be_hidden()


def test_the_page_in_two_tabs(browser, replicas, model, gate, sync_store):
    for number in range(21):
        sync_store.owner("ada").session().append(f"Earlier {number}")
    tabs = first, second = browser.new_page(), browser.new_page()
    complaints = []
    for tab in tabs:
        tab.on("pageerror", lambda error: complaints.append(error))
        tab.on("console", lambda message: complaints.append(message.text))

    first.goto(replicas[0].url)
    expect(first.locator("#chats a")).to_have_count(20)
    press(first, "Show older")
    expect(first.locator("#chats a")).to_have_text([f"Earlier {number}" for number in range(20, -1, -1)])

    # A reply streams. The tab that asked goes to the other replica in mid-reply, and a second tab joins.
    # A part has 64 characters, so it ends where one of the stand-in's pieces does.
    parts = ["".join(f" {letter}{number:02}" for number in range(15)) + " ||." for letter in "abc"]
    model.script("".join(parts))
    say(first, "Count.")
    expect(first.locator("#live")).to_have_text(parts[0])
    address = "/#" + first.url.partition("#")[2]
    first.goto(replicas[1].url + address)
    expect(first.locator("#live")).to_have_text(parts[0])
    second.goto(replicas[0].url + address)
    for count in (2, 3):
        gate.release()
        for tab in tabs:
            expect(tab.locator("#live")).to_have_text("".join(parts[:count]))
    gate.release()
    all_show(tabs, said := ["Count.", "".join(parts)])
    expect(second.locator("#chats a").first).to_have_text("Count.")

    # One replica writes, and Stop is pressed on the other.
    model.script(parts[0] + parts[1])
    say(second, "Again.")
    expect(first.locator("#live")).to_have_text(parts[0])
    press(first, "Stop")
    all_show(tabs, [*said, "Again.", parts[0]])
    expect(second.locator("#messages .note").last).to_have_text("Stopped")

    model.script("Another try.")
    press(first, "Regenerate")
    all_show(tabs, [*said, "Again.", "Another try."])

    html = "q <img src=x onerror=alert(1)><b>bold</b> &amp;"
    second.get_by_role("button", name="Edit").first.click()
    say(second, html)
    all_show(tabs, said := [html, f"Re: {html}"])
    expect(second.locator("#chats a").first).to_have_text(html)
    assert [tab.locator("main img, #chats img, b").count() for tab in tabs] == [0, 0]
    assert "Count." not in dump(model.requests[-1])

    def refunds():
        return sum(replica.output.count("Refunding 40 euros for order A-17") for replica in replicas)

    asked = ["A refund for A-17, please.", re.compile("asked a colleague")]
    say(first, asked[0])
    press(second, "Deny")
    all_show(tabs, said := [*said, *asked, re.compile("nothing has been paid")])

    # This one is approved after a reload, and after the conversation has gone on.
    say(first, asked[0])
    all_show(tabs, said := [*said, *asked])
    say(first, "q: How long?")
    all_show(tabs, said := [*said, "q: How long?", "Re: q: How long?"])
    second.reload()
    expect(second.locator(".approval .call")).to_have_text('refund(order_id: "A-17", euros: 40)')
    assert refunds() == 0
    press(second, "Approve")
    all_show(tabs, said := [*said, re.compile("€40 has been refunded")])
    expect(first.locator(".approval")).to_have_count(0)
    assert refunds() == 1
    assert complaints == []  # From here on, a request that crosses the deletion may get a 404.

    # A reply breaks off, and the prompt is sent again.
    model.script(Reply("word " * 100, disconnect=True), "The rest.")
    say(first, "Go on.")
    expect(first.locator("#messages .note").last).to_have_text("Cut off by an error")
    expect(first.get_by_label("Message")).to_have_value("Go on.")
    press(first, "Send")
    all_show(tabs, [*said, "Go on.", re.compile("word"), "The rest."])

    second.on("dialog", lambda dialog: dialog.accept())
    press(second, "Delete")
    all_show(tabs, [])
    expect(first.locator("#chats a").first).to_have_text("Earlier 20")


@pytest.mark.long
@pytest.mark.standalone("it starts the local server")
def test_one_command_starts_it_all_and_ctrl_c_stops_it(processes, http, tmp_path):
    server = LocalServer(tmp_path / "data")
    launcher = processes.python(
        "-m", "support_app", "--ports", 0, 0, PYTHONPATH=EXAMPLES, MEMSTORE_REDIS_URL=""
    )
    try:
        urls = re.findall(r"http://127\.0\.0\.1:\d+", launcher.wait_for("Ctrl-C").output)
        path = "/chats/" + http.post(f"{urls[0]}/chats").json()["id"]
        answer = http.post(f"{urls[1]}{path}/messages", json={"text": "A refund, please."}).json()
        assert answer["stop_reason"] == "pending" and server.is_running()
        with http.stream("GET", f"{urls[0]}{path}/events"):  # An open tab does not hold it up.
            launcher.send_signal(signal.SIGINT)
            output = launcher.finish()
        assert "stand-in" in output and "Traceback" not in output and "ERROR" not in output, output
        assert not server.is_running()
        for url in urls:
            with pytest.raises(httpx2.ConnectError):
                http.get(url)
    finally:
        launcher.terminate()
        launcher.wait()
        server.stop()
