"""Turns texts into vectors, with a local model or the user's own function, and compares them."""

import logging
import pkgutil
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zlib import crc32

from memstore._checks import require_extra
from memstore._errors import InvalidArgument, MemStoreError
from memstore._logging import log
from memstore._redis.effects import Op
from memstore._search import supervision
from memstore._search.local_model import LocalModel

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_ENCODING = "bits1"  # Raise its number if the same model would give other bytes.
_LONGEST_TEXT = 2_000  # Characters. Small models read no further, and hosted ones refuse long texts.
_BATCH = 64
_HARMLESS = "Hello."
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FUNCTION = re.compile(r"\w+(?:\.\w+)*:\w+(?:\.\w+)*")


class EmbedderMissing(MemStoreError):
    """The `embeddings` extra is not installed."""


class Embedder:
    """Keeps one bit for each dimension of a text's vector: its sign. A query's vector is used in full.

    `vectors` and `similarities` block, and raise whatever the model or the function raises. So operations
    call them through `supervisor`.
    """

    def __init__(self, name: str, embed: Callable[[list[str]], Any]) -> None:
        self._embed, self.supervisor = embed, supervision.Supervisor()
        short = re.sub(r"[^\w.-]", "-", name.rpartition("/")[2], flags=re.ASCII)[-32:]
        self.tag = f"{short}.{crc32(name.encode(errors='replace')):08x}.{_ENCODING}"
        """Names the model and the encoding. Vectors with different tags cannot be compared."""

    def vectors(self, texts: list[str]) -> bytes:
        """A row for each text, all of one width, joined."""
        import numpy

        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return b"".join(numpy.packbits(self._floats(batch) > 0, axis=1).tobytes() for batch in batches)

    def vectors_or_blanks(
        self, texts: list[str], stopping: Callable[[], bool], tries: int = 2
    ) -> Op[bytes | None]:
        """A text that is refused gets a blank row. None if the embedder is late, or is down."""

        def attempt() -> tuple[bool, bytes]:
            try:
                return True, self.vectors(texts)
            except Exception:
                return False, bytes(len(self.vectors([_HARMLESS])))

        if not (answer := (yield from self.supervisor.call(attempt, supervision.BATCH_SECONDS, stopping))):
            return None
        is_taken, rows = answer
        if is_taken:
            return rows
        if half := len(texts) // 2:
            first = yield from self.vectors_or_blanks(texts[:half], stopping)
            rest = first and (yield from self.vectors_or_blanks(texts[half:], stopping))
            return first + rest if first and rest else None
        if tries > 1:
            return (yield from self.vectors_or_blanks(texts, stopping, tries - 1))
        log(logging.WARNING, "text_refused", "the embedder refused a text, which is found by words alone")
        return rows

    def similarities(self, query: str, vectors: bytes, count: int) -> Sequence[float]:
        """How near each of `count` rows is to the query, in standard deviations above their mean."""
        import numpy

        if not count:
            return []
        [wanted] = self._floats([query])
        width = -(-len(wanted) // 8)
        if len(vectors) != count * width:
            raise InvalidArgument(
                f"the embedder now gives {len(wanted)} dimensions, unlike the vectors stored as {self.tag}; "
                "give a new model a new name, so that the messages are embedded again"
            )
        rows = numpy.frombuffer(vectors, numpy.uint8).reshape(count, width)
        # What each value of each byte adds to the dot product.
        bits = numpy.unpackbits(numpy.arange(256, dtype=numpy.uint8)[:, None], axis=1)
        table = numpy.pad(wanted, (0, -len(wanted) % 8)).reshape(width, 8) @ bits.T
        products = numpy.zeros(count)
        for column in range(width):
            products += table[column].take(rows[:, column])
        spread = products.std()
        scores: list[float] = (
            (products - products.mean()) / (spread if spread > 1e-9 else numpy.inf)
        ).tolist()
        return scores

    def _floats(self, texts: list[str]) -> Any:
        import numpy

        # Hosted models refuse an empty text, and tokenizers half of a surrogate pair.
        given = [text[:_LONGEST_TEXT].encode(errors="replace").decode().strip() or "-" for text in texts]
        answer = self._embed(given)
        try:
            floats = numpy.array(list(answer), dtype=numpy.float32)
        except (TypeError, ValueError):
            floats = numpy.empty(0, numpy.float32)
        if (
            floats.ndim != 2
            or len(floats) != len(texts)
            or not floats.size
            or not numpy.isfinite(floats).all()
        ):
            raise InvalidArgument(
                f"the embedder {self.tag} did not give one vector for each of {len(texts)} texts; "
                "return lists of finite numbers, all of one length"
            )
        return floats


def resolve_embedder(given: str) -> Embedder:
    """The embedder that a setting names. A folder is read now, but nothing is imported or downloaded."""
    kind, _, model = given.partition(":")
    if kind == "local":
        model = model or DEFAULT_MODEL
        folder = Path(model).expanduser()
        if not folder.is_dir() and not _REPOSITORY.fullmatch(model):
            raise InvalidArgument(
                f"the embedder's model {model!r} is neither a folder nor a name on the Hugging Face hub; "
                f"give one such as 'local:{DEFAULT_MODEL}'"
            )
        _require("numpy", "onnxruntime", "tokenizers", "huggingface_hub")
        local = LocalModel(folder.resolve() if folder.is_dir() else model)
        return Embedder(local.name, local)
    if not _FUNCTION.fullmatch(given):
        raise InvalidArgument(
            f"the embedder {given!r} is not understood; give 'local', 'local:REPOSITORY_OR_FOLDER', "
            "or 'module:object' for a function from a list of texts to their vectors"
        )
    _require("numpy")
    return Embedder(given, lambda texts: _imported(given)(texts))


def _require(*modules: str) -> None:
    require_extra("embeddings", "the embedder", *modules, error=EmbedderMissing)


def _imported(path: str) -> Any:
    try:
        function = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise InvalidArgument(
            f"the embedder {path!r} cannot be imported ({error}); put its module on this process's path"
        ) from error
    if not callable(function):
        raise InvalidArgument(f"the embedder {path!r} is not a function; name one that takes a list of texts")
    return function
