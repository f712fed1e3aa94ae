"""Turns a typed stub into a call of the Lua script of the same name.

A stub's first parameter is the `Target`. Further positional ones are sent as bytes, from ARGV[2] on.
Keyword ones are the script's `A.name`, left out if None, but for the `OPTIONS`. The stub's return type says
how the answer is read. For each member of that union:

- a `Literal` is the answer's word itself, and None stands for the word `absent`;
- the first other type is what follows the word `ok`: a `NamedTuple` takes several values;
- any later one is a `NamedTuple` that follows its own name, as `NotDue` does `not_due`.
"""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, TypeVar, Union, cast, get_args, get_origin

from memstore._errors import CannotOpen, MemStoreError
from memstore._redis.effects import Op, Purpose
from memstore._redis.state import State, decode_state
from memstore._redis.writers import Writer
from memstore._storage.sealing import DataKey

Stub = TypeVar("Stub", bound=Callable[..., Op[Any]])
_Reader = Callable[[Any], Any]

Split = Callable[[bytes], tuple[bytes, bytes]]
"""Gives a value's head, which scripts read, and the rest, which may be sealed."""

OPTIONS = ("writer", "patient", "creates", "keys", "rider", "split", "keyless")


def headless(value: bytes) -> tuple[bytes, bytes]:
    return b"", value


@dataclass(frozen=True, slots=True)
class Contract:
    """How a script is to be run."""

    path: str
    once: bool = False
    """Whether it runs under an operation id, so that sending it again does no harm."""
    creates: bool = False
    """Whether it is a handle's write, which makes the session if there is none."""
    confirmed: bool | Callable[[list[Any]], bool] = False
    """Whether it waits for `min_replicas`. A function says so for each answer."""
    purpose: Purpose = "calls"
    """Which connections it uses."""
    split: Split | None = headless
    """How its payloads are sealed. With None they are not, and its answer is not opened."""
    digests: tuple[str, ...] = ()
    """The arguments that are made from users' text, and so are keyed."""
    keyless: bool = False
    """Whether it brings and gives no text, and so needs no key."""
    optional: bool = False
    """Whether it is only a saving, which is not worth sealing a plain session for."""


@dataclass(slots=True)
class ScriptCall:
    contract: Contract
    args: dict[str, Any]
    payloads: tuple[bytes, ...]
    writer: Writer | None
    """One that the caller holds, so that this operation outdates its earlier ones."""
    patient: bool
    """If not, it is tried once, and fails at once on a server that is known to hang."""
    creates: bool
    keys: Mapping[str, bytes] | None
    """In place of the target's own."""
    rider: "Rider | None" = None
    split: Split | None = None
    keyless: bool = False


@dataclass(slots=True)
class Rider:
    """A read that goes in the same round trip as a write. It is a `Target` that gives its answer again."""

    contract: Contract
    args: dict[str, Any]
    answer: list[Any] | None = None
    """If it got one that can be used."""
    version: int = 0

    def open_with(self, key: DataKey) -> None:
        """Its write has been stored, so any trouble is left for the read that then takes its place."""
        try:
            key.open_all(self.answer or [])
        except CannotOpen:
            self.answer = None

    def run(self, call: ScriptCall) -> Op[list[Any]]:
        assert self.answer is not None
        yield from ()
        return self.answer


class Target(Protocol):
    """A session, or the keys that all sessions share."""

    def run(self, call: ScriptCall) -> Op[list[Any]]: ...


def script(folder: str, **rules: Any) -> Callable[[Stub], Stub]:
    """`rules` are the fields of the `Contract`."""

    def implement(stub: Stub) -> Stub:
        contract = Contract(f"{folder}/{stub.__name__}.lua", **rules)
        readers = _answer_readers(get_args(stub.__annotations__["return"])[-1])

        @functools.wraps(stub)
        def call(
            target: Target,
            /,
            *payloads: bytes,
            writer: Writer | None = None,
            patient: bool = True,
            creates: bool = contract.creates,
            keys: Mapping[str, bytes] | None = None,
            rider: Rider | None = None,
            split: Split | None = contract.split,
            keyless: bool = contract.keyless,
            **args: Any,
        ) -> Op[Any]:
            answer = yield from target.run(
                ScriptCall(contract, args, payloads, writer, patient, creates, keys, rider, split, keyless)
            )
            if answer[0] not in readers:
                raise MemStoreError(
                    f"lua/{contract.path} answered {answer[0]!r}, which its stub does not list"
                )
            return readers[answer[0]](answer)

        call.contract = contract  # type: ignore[attr-defined]
        return cast(Stub, call)

    return implement


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _answer_readers(result: Any) -> dict[bytes, _Reader]:
    if result in (None, NoneType):
        return {b"ok": lambda answer: None}
    readers: dict[bytes, _Reader] = {}
    for kind in _members(result):
        if get_origin(kind) is Literal:
            readers |= {word.encode(): lambda answer: answer[0].decode() for word in get_args(kind)}
        elif kind is NoneType:
            readers[b"absent"] = lambda answer: None
        else:
            word = re.sub(r"\B([A-Z])", r"_\1", kind.__name__).lower() if b"ok" in readers else "ok"
            part = slice(1, None) if hasattr(kind, "_fields") else 1
            readers[word.encode()] = functools.partial(
                lambda f, part, answer: f(answer[part]), _reader(kind), part
            )
    return readers


_text = operator.methodcaller("decode", "utf-8", "replace")


def _text_pairs(flat: list[bytes]) -> dict[str, str]:
    texts = map(_text, flat)
    return dict(zip(texts, texts, strict=True))


def _reader(kind: Any) -> _Reader:
    """For one value of an answer. An optional one is None if it is empty."""
    if hasattr(kind, "_fields"):
        fields = [_reader(field) for field in kind.__annotations__.values()]
        return lambda values: kind._make(map(operator.call, fields, values))
    if NoneType in _members(kind):
        present = _reader(_members(kind)[0])
        return lambda value: present(value) if value else None
    if get_origin(kind) is list and kind != list[bytes]:
        item = _reader(get_args(kind)[0])
        return lambda values: [item(value) for value in values]
    plain: dict[Any, _Reader] = {str: _text, dict[str, str]: _text_pairs, list[bytes]: list}
    return (lambda flat: decode_state(_text_pairs(flat))) if kind is State else plain.get(kind, kind)
