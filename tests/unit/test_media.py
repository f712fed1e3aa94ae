import base64
import io
import random
import zlib

import pytest
from PIL import Image

from memstore._messages.media import image_info, is_whole_image, pdf_pages

KINDS = {
    "png": ("PNG", "RGB", {}),
    "jpeg": ("JPEG", "RGB", {}),
    "progressive jpeg": ("JPEG", "RGB", {"progressive": True}),
    "jpeg with a long header": ("JPEG", "RGB", {"icc_profile": b"\xff\xd9\xff\xc0" * 40_000}),
    "gif": ("GIF", "RGB", {}),
    "animated gif": ("GIF", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (301, 77), "red")]}),
    "VP8 ": ("WEBP", "RGB", {}),
    "VP8L": ("WEBP", "RGB", {"lossless": True}),
    "VP8X": ("WEBP", "RGBA", {}),
}


def encoded(raw):
    return base64.b64encode(raw).decode()


def picture(kind):
    form, mode, options = KINDS[kind]
    file = io.BytesIO()
    Image.frombytes(mode, (301, 77), random.Random(0).randbytes(301 * 77 * 4)).save(file, form, **options)
    assert form != "WEBP" or file.getvalue()[12:16] == kind.encode()
    return file.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_type_and_size_come_from_the_header_alone(kind):
    data = encoded(picture(kind))
    expected = (f"image/{KINDS[kind][0].lower()}", 301, 77)
    assert image_info(data) == image_info(data[:-1000] + "not base64!") == expected


@pytest.mark.parametrize("kind", KINDS)
def test_whole_images_may_have_trailing_bytes(kind):
    raw = picture(kind)
    assert is_whole_image(encoded(raw))
    assert is_whole_image(encoded(raw + b"\0\n" + b"trailer" * 1000))


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_images_are_not_whole(kind):
    raw = picture(kind)
    for size in (*range(64), *range(64, len(raw), len(raw) // 50), len(raw) - 1):
        assert not is_whole_image(encoded(raw[:size])), size


@pytest.mark.parametrize("stray", ["\n", "!!!!", "====", "é", "\ud800"])
def test_base64_must_be_valid_throughout(stray):
    data = encoded(picture("png"))
    assert not is_whole_image(data[:400] + stray + data[400:])


def test_padding_between_jpeg_segments_is_skipped():
    raw = picture("jpeg").replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1)
    assert image_info(encoded(raw)) == ("image/jpeg", 301, 77)


@pytest.mark.parametrize(
    "data", ["", "abc", "\ud800", encoded(b"BM" + bytes(60)), encoded(b"GIF89a" + bytes(60))]
)
def test_other_data_is_no_image(data):
    assert image_info(data) is None
    assert not is_whole_image(data)
    assert pdf_pages(data) is None


def test_pdf_pages_are_counted():
    file, page = io.BytesIO(), Image.new("RGB", (9, 9))
    page.save(file, "PDF", save_all=True, append_images=[page] * 6)
    assert pdf_pages(encoded(file.getvalue())) == 7


def test_pdf_pages_are_found_in_compressed_streams():
    head = b"1 0 obj <</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n"
    pages = zlib.compress(b"<</Type/Pages>>" + b"<</Type/Page/Parent 2 0 R>>" * 5)
    raw = b"%PDF-1.5\n" + b"".join(head + body + b"\nendstream\n" for body in (pages, b"broken", pages))
    assert pdf_pages(encoded(raw)) == 10
