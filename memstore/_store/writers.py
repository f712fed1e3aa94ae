"""Operation ids, which make a write safe to send again."""

import os
import secrets


class Writer:
    """Numbers operations, one at a time.

    A session remembers each writer's last number and answer. So a repeat gets the same answer
    and writes nothing, and an old command that arrives late is dropped.
    """

    __slots__ = ("_id", "_number")

    def __init__(self) -> None:
        self._id = secrets.token_urlsafe(9)
        self._number = 0

    def next_op(self) -> str:
        self._number += 1
        return f"{self._id}.{self._number}"


_idle_writers: list[Writer] = []
os.register_at_fork(after_in_child=_idle_writers.clear)


def take_writer() -> Writer:
    try:
        return _idle_writers.pop()
    except IndexError:
        return Writer()


def return_writer(writer: Writer) -> None:
    _idle_writers.append(writer)
