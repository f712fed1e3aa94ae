"""Runs several operations side by side, so that their commands share round trips."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

from memstore._redis.effects import Effect, Locate, Op, Send

T = TypeVar("T")


def together(operations: Iterable[Op[T]]) -> Op[list[T]]:
    """Gives their results in order. If one raises, the rest are dropped, so none may need to clean up."""
    ops = list(operations)
    results: dict[int, T] = {}
    asked: dict[int, Effect] = {}

    def resume(index: int, answer: Any = None, error: Exception | None = None) -> None:
        try:
            asked[index] = ops[index].throw(error) if error else ops[index].send(answer)
        except StopIteration as done:
            results[index] = done.value

    for index in range(len(ops)):
        resume(index)
    while asked:
        step, asked = asked, {}
        sends = {index: effect for index, effect in step.items() if _may_share(effect)}
        batches: dict[str | int, dict[int, Any]] = {i: {i: step[i]} for i in step if i not in sends}
        servers = yield Locate([send.where for send in sends.values()])  # type: ignore[union-attr, misc]
        for index, server in zip(sends, servers, strict=True):
            batches.setdefault(server, {})[index] = sends[index]
        for batch in batches.values():
            try:
                answers = yield from _perform(list(batch.values()))
            except Exception as error:
                for index in batch:
                    resume(index, error=error)
            else:
                for index, answer in zip(batch, answers, strict=True):
                    resume(index, answer)
    return [results[index] for index in range(len(ops))]


def _may_share(effect: Effect) -> bool:
    """One that is sent again goes alone, since the way to its server may have changed."""
    is_usual = isinstance(effect, Send) and effect.purpose == "calls" and not effect.again
    return is_usual and isinstance(effect.where, bytes)  # type: ignore[union-attr]


def _perform(effects: list[Any]) -> Op[list[Any]]:
    if len(effects) == 1:
        return [(yield effects[0])]
    replies = iter((yield Send([command for send in effects for command in send.commands], effects[0].where)))
    return [list(islice(replies, len(send.commands))) for send in effects]
