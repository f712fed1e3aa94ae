import builtins
import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from memstore import InvalidArgument
from memstore._search.embeddings import DEFAULT_MODEL, EmbedderMissing, resolve_embedder
from memstore._search.local_model import LocalModel

pytest.importorskip("numpy", reason="needs the embeddings extra")

TEXTS = ["The invoice is overdue.", "We took a boat to the island.", "My cat is ill.", ""]


def own(monkeypatch, function):
    monkeypatch.setitem(sys.modules, "own_embedder", SimpleNamespace(embed=function))
    return resolve_embedder("own_embedder:embed")


def letters(texts):
    assert all(text.encode() for text in texts)
    return [[text.count(letter) - 0.5 for letter in "abcdefghijk"] for text in texts]


@pytest.fixture(scope="module")
def local():
    try:
        embedder = resolve_embedder("local")
        embedder.vectors(["Hello."])
    except (EmbedderMissing, InvalidArgument) as error:
        pytest.skip(str(error))
    return embedder


def test_a_function_gives_rows_of_bits_and_z_scores(monkeypatch):
    embedder = own(monkeypatch, letters)
    vectors = embedder.vectors(["abc", "ijk", "", "\ud800"] * 50)
    assert vectors[:4] == bytes([0b11100000, 0, 0, 0b11100000])
    scores = embedder.similarities("kji", vectors, 200)
    assert scores[1] > scores[2] > scores[0]
    assert (statistics.fmean(scores), statistics.pstdev(scores)) == pytest.approx((0, 1), abs=1e-6)


def test_none_or_equal_rows_are_no_error(monkeypatch):
    embedder = own(monkeypatch, letters)
    assert (embedder.vectors([]), embedder.similarities("a", b"", 0)) == (b"", [])
    assert embedder.similarities("a", embedder.vectors(["b"] * 3), 3) == [0, 0, 0]


@pytest.mark.parametrize("answer", [None, [], [[1.0]], [[1.0], [1.0, 2.0]], [1.0, 2.0], [[float("nan")]] * 2])
def test_a_wrong_answer_is_named(monkeypatch, answer):
    with pytest.raises(InvalidArgument, match="one vector for each of 2 texts"):
        own(monkeypatch, lambda texts: answer).vectors(["a", "b"])


def test_vectors_of_another_width_are_refused(monkeypatch):
    with pytest.raises(InvalidArgument, match="new name"):
        own(monkeypatch, letters).similarities("a", bytes(9), 3)


@pytest.mark.parametrize("given", ["", "minilm", "local:/no/such/folder", "a b:c"])
def test_a_wrong_setting_is_named(given):
    with pytest.raises(InvalidArgument, match="give"):
        resolve_embedder(given)


def test_a_module_is_imported_only_when_it_is_used():
    embedder = resolve_embedder("no_such_module:embed")
    with pytest.raises(InvalidArgument, match="cannot be imported"):
        embedder.vectors(["a"])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(EmbedderMissing, match=r"pip install ..\[embeddings\]"):
        resolve_embedder("local")


def test_telemetry_is_off_before_the_libraries_are_imported(monkeypatch):
    def refuse(name, *rest, real=builtins.__import__):
        if name in ("onnxruntime", "tokenizers", "huggingface_hub"):
            raise ImportError(
                os.environ.get("ORT_DISABLE_TELEMETRY"), os.environ.get("HF_HUB_DISABLE_TELEMETRY")
            )
        return real(name, *rest)

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(builtins, "__import__", refuse)
    with pytest.raises(ImportError) as raised:
        LocalModel("some/model")(["a"])
    assert raised.value.args == ("1", "1")


def test_the_local_model_knows_meanings(local):
    scores = local.similarities("a ferry trip", local.vectors(TEXTS), len(TEXTS))
    assert max(scores) == scores[1]


def test_a_vector_depends_on_neither_batch_nor_thread(local):
    with ThreadPoolExecutor(3) as pool:
        assert b"".join(pool.map(lambda text: local.vectors([text]), TEXTS)) == local.vectors(TEXTS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_model_works_after_a_fork(local):
    expected = local.vectors(TEXTS)
    if not (child := os.fork()):
        status = 1
        try:
            status = int(local.vectors(TEXTS) != expected)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_process_exits_cleanly_while_a_thread_embeds(local):
    program = """
import threading, time
from memstore._search.embeddings import resolve_embedder
(embedder := resolve_embedder("local")).vectors(["Hello."])
threading.Thread(target=embedder.vectors, args=[["word " * 50] * 5000], daemon=True).start()
time.sleep(0.05)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_a_folder_serves_as_the_hub_does(local, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    (folder := tmp_path / "my model").mkdir()
    with pytest.raises(InvalidArgument, match=r"has no tokenizer\.json"):
        resolve_embedder(f"local:{folder}")
    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(try_to_load_from_cache(DEFAULT_MODEL, name), folder / name.rpartition("/")[2])
    assert resolve_embedder(f"local:{folder}").vectors(TEXTS) == local.vectors(TEXTS)
    assert local.tag.startswith("all-MiniLM-L6-v2.")


def test_a_folder_is_tagged_by_its_files(tmp_path):
    def tag(name, weights):
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "tokenizer.json").write_text("{}")
        (folder / "model.onnx").write_text(weights)
        return resolve_embedder(f"local:{folder}").tag

    assert tag("v1/model", "old") != tag("v2/model", "new") == tag("elsewhere", "new")
