"""The stand-in opens PDFs, counts their pages, and names the files that it could not use."""

import base64
import io
import random
import tracemalloc
import zlib

import anthropic
import pytest
from PIL import Image

from memstore.testing import StandIn, check_request
from memstore.testing._pdf import Unreadable, count_pages

CATALOG = b"<< /Type /Catalog /Pages 2 0 R >>"
PAGE = b"<< /Type /Page >>"


def drawn(pages=1):
    file, sheet = io.BytesIO(), Image.new("1", (4, 4))
    sheet.save(file, "PDF", save_all=True, append_images=[sheet] * (pages - 1))
    return file.getvalue()


def written(*objects, trailer=b"", first=1):
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % pair for pair in enumerate(objects, first))
    return b"%PDF-1.7\n" + body + b"trailer\n<< /Root 1 0 R " + trailer + b" >>\n%%EOF\n"


def tree(*kids):
    return b"<< /Type /Pages /Count 1 /Kids [%b] >>" % b" ".join(b"%d 0 R" % kid for kid in kids)


def object_stream(*objects):
    index, bodies = b"", b""
    for number, body in enumerate(objects, 1):
        index, bodies = index + b"%d %d " % (number, len(bodies)), bodies + body
    head = b"<< /Type /ObjStm /Filter /FlateDecode /First %d >>" % len(index)
    return head + b"\nstream\n" + zlib.compress(index + bodies) + b"\nendstream"


def file(data, kind="document", media_type="application/pdf"):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def ask(*blocks):
    return {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": list(blocks)}]}


READABLE = {
    "drawn": (drawn(3), 3),
    "nested": (written(CATALOG, tree(3, 4), PAGE, tree(5, 6), PAGE, PAGE), 3),
    "kids by reference": (written(CATALOG, b"<< /Kids 3 0 R >>", b"[4 0 R 5 0 R]", PAGE, PAGE), 2),
    "packed": (written(object_stream(CATALOG, tree(3, 4), PAGE, PAGE), first=9), 2),
    "updated": (written(CATALOG, tree(3, 4), PAGE, PAGE) + written(tree(3), first=2), 1),
    "cyclic": (written(CATALOG, tree(2, 3, 4), PAGE, tree(2)), 1),
    "about locks": (written(CATALOG, tree(3), PAGE, b"<< >>\nstream\n/Encrypt 5 0 R\nendstream"), 1),
}
UNREADABLE = {
    "empty": (b"", "not valid"),
    "web page": (b"<html>Sign in.</html>", "not valid"),
    "header only": (b"%PDF-1.4\n%%EOF", "not valid"),
    "cut short": (drawn()[:-200], "not valid"),
    "no pages": (written(CATALOG, tree()), "not valid"),
    "missing page": (written(CATALOG, tree(3, 4), PAGE), "not valid"),
    "locked": (written(CATALOG, tree(3), PAGE, trailer=b"/Encrypt 4 0 R"), "password protected"),
}


@pytest.mark.parametrize("name", READABLE)
def test_pages_are_counted(name):
    data, pages = READABLE[name]
    assert count_pages(data) == pages
    assert check_request(ask(file(data))) == []


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_pdf_that_cannot_be_opened_is_refused(name):
    data, reason = UNREADABLE[name]
    [error] = check_request(ask(file(data)))
    assert reason in error


def test_a_requests_pdfs_share_a_page_limit_that_depends_on_the_window():
    fifty, one = file(drawn(50)), file(drawn())
    assert check_request(ask(fifty, fifty)) == []
    [error] = check_request(ask(fifty, fifty, one, one))
    assert error.startswith("messages.0.content.2.") and "maximum of 100 PDF pages" in error
    with StandIn(context_window=1_000_000) as api:
        api.client().messages.create(**ask(*[fifty] * 12))
        with pytest.raises(anthropic.BadRequestError, match="maximum of 600 PDF pages"):
            api.client().messages.create(**ask(*[fifty] * 12, one))


def test_the_error_lists_every_file_that_failed_in_the_order_sent():
    request = ask(file(b"no"), file(drawn()))
    inside = [file(b"no", "image", "image/png"), file(b"no")]
    request["messages"] += [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "get", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": inside}]},
    ]
    with StandIn() as api, pytest.raises(anthropic.BadRequestError) as caught:
        api.client().messages.create(**request)
    assert type(caught.value).__name__ == "MediaProcessingFailedError"
    assert caught.value.details.paths == [
        "messages.0.content.0",
        "messages.2.content.0.content.0",
        "messages.2.content.0.content.1",
    ]


@pytest.mark.parametrize(
    "unit", [b"1", b" ", b"1 0 obj", b"1 0 obj>>stream\n", b"/Root ", b"/Encrypt ", b"1 0 obj/Kids[endobj "]
)
def test_a_long_run_of_one_thing_does_not_hang_the_reader(unit):
    with pytest.raises(Unreadable):
        count_pages(b"%PDF-1.7\n" + unit * (2**20 // len(unit)))


def test_streams_that_inflate_hugely_do_not_exhaust_memory():
    data = written(*[object_stream(bytes(2**23))] * 100, first=9)
    tracemalloc.start()
    try:
        count_pages(data)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_a_damaged_pdf_is_judged_without_a_crash():
    rng, verdicts = random.Random(0), set()
    for _ in range(1000):
        data = bytearray(rng.choice(list(READABLE.values()))[0])
        start = rng.randrange(len(data))
        data[start : start + rng.randrange(20)] = rng.randbytes(rng.randrange(4))
        verdicts.add(bool(check_request(ask(file(data)))))
    assert verdicts == {True, False}
