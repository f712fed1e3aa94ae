"""Runs a sentence-transformers model that was exported to ONNX, from the Hugging Face hub or a folder."""

import atexit
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from memstore._errors import InvalidArgument, MemStoreError
from memstore._forks import PerProcess

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = ("tokenizer.json",)
_MOST_TOKENS = 256
_EXIT_SECONDS = 10

_loaded: dict[str, tuple[Any, Any]] = {}
_loading = threading.Lock()
_in_native_code: PerProcess[set[int]] = PerProcess(set)
_exiting = threading.Event()


def _unlock() -> None:
    """A child of `fork` lacks the thread that may have held the lock."""
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_unlock)


@contextmanager
def _native() -> Iterator[None]:
    """A daemon thread that comes back from onnxruntime while Python exits aborts the process."""
    _in_native_code.get().add(threading.get_ident())
    try:
        if _exiting.is_set():
            raise MemStoreError("the process is exiting")
        yield
    finally:
        _in_native_code.get().discard(threading.get_ident())


@atexit.register
def _leave_native_code() -> None:
    _exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while _in_native_code.get() and time.monotonic() < deadline:
        time.sleep(0.01)


class LocalModel:
    """A function from texts to vectors. A process loads each model once, when it is first called.

    It starts no threads, so it may be used on both sides of a `fork`.
    """

    def __init__(self, source: str | Path) -> None:
        self._source = source
        self.name = f"folder-{_digest(source)}" if isinstance(source, Path) else source
        """A folder goes by what it holds, wherever it lies."""

    def __call__(self, texts: list[str]) -> list[Any]:
        with _loading:
            if self.name not in _loaded:
                _loaded[self.name] = _load(self._source)
        # One at a time: in a quantised model, a text's vector would depend on the rest of its batch.
        return [_embed(*_loaded[self.name], text) for text in texts]


@_native()
def _embed(tokenizer: Any, network: Any, text: str) -> Any:
    import numpy

    tokens = tokenizer.encode(text)
    known = {
        "input_ids": tokens.ids,
        "attention_mask": tokens.attention_mask,
        "token_type_ids": tokens.type_ids,
    }
    inputs = {each.name: numpy.array([known[each.name]], numpy.int64) for each in network.get_inputs()}
    [output] = network.run(None, inputs)[0]
    return output.mean(axis=0) if output.ndim == 2 else output


def _load(source: str | Path) -> tuple[Any, Any]:
    # Both are read on import. onnxruntime's uploader is a thread that breaks `fork`.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    return _open(_file(source, _TOKENIZER), _file(source, _WEIGHTS))


@_native()
def _open(tokenizer_file: str, weights_file: str) -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.padding = None
    tokenizer.truncation = Truncation(_MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    network = onnxruntime.InferenceSession(weights_file, options, ["CPUExecutionProvider"])
    return tokenizer.compile(), network


def _digest(folder: Path) -> str:
    """A large model has its numbers in files beside the weights, such as `model.onnx_data`."""
    digest = hashlib.sha256()
    try:
        tokenizer, weights = Path(_file(folder, _TOKENIZER)), Path(_file(folder, _WEIGHTS))
        for path in (tokenizer, weights, *sorted(weights.parent.glob(f"{weights.name}[._]data*"))):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise InvalidArgument(
            f"the embedder's model {str(folder)!r} cannot be read ({error.strerror}); check its permissions"
        ) from error
    return digest.hexdigest()[:16]


def _file(source: str | Path, names: tuple[str, ...]) -> str:
    """The path of the first of these files that the model has."""
    if isinstance(source, Path):
        path = next((str(source / name) for name in names if (source / name).is_file()), None)
    else:
        path = _from_hub(source, names)
    if path is None:
        raise InvalidArgument(
            f"the embedder's model {str(source)!r} has no {' or '.join(names)}; "
            "choose one that was exported to ONNX"
        )
    return path


def _from_hub(repository: str, names: tuple[str, ...]) -> str | None:
    """A copy that is already on disk is used without asking the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for name in names:
        if isinstance(path := try_to_load_from_cache(repository, name), str):
            return path
    try:
        for name in names:
            with suppress(RemoteEntryNotFoundError):
                return str(hf_hub_download(repository, name))
    except OSError as error:
        raise InvalidArgument(
            f"the embedder's model {repository!r} could not be downloaded ({type(error).__name__}); "
            "check its name and the network, or give a folder as 'local:FOLDER'"
        ) from error
    return None
