"""One subscription to one server, which wakes all of a process's waiters on it."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from redis.exceptions import NoPermissionError

from memstore._logging import log
from memstore._redis.connection.bells import Waiter
from memstore._redis.effects import Call, Op, Sleep

_READ_SECONDS = 0.02  # Only the listener uses its socket, so a new channel waits for a read to end.
_TIDY_SECONDS = 1  # How long an unused channel, and then the connection, is kept for the next waiter.
_PING_AFTER, _HUNG_AFTER = 2, 6  # Seconds of silence.
_RETRY_SECONDS, _RETRY_IF_REFUSED = 1, 300


class Listener:
    """`run` lasts while anyone waits. If it cannot subscribe it is deaf, and the waiters look more often."""

    def __init__(self, open_pubsub: Callable[[], Any] | None) -> None:
        self._open_pubsub = open_pubsub
        self._lock = threading.RLock()  # A waiter can leave from the garbage collector.
        self._waiters: dict[bytes, dict[bytes, set[Waiter]]] = {}
        """By channel, then by topic. A channel stays until it is tidied away."""
        self._used_at: dict[bytes, float] = {}
        self._new: list[bytes] = []
        self._heard: set[bytes] = set()
        self._count = 0
        self._is_running = self._is_stopped = self._was_refused = False
        self._is_deaf = open_pubsub is None
        self._retry_at = 0.0

    def add(self, waiter: Waiter) -> bool:
        """Says whether the caller must start `run`. The waiter is rung once it cannot miss any news."""
        with self._lock:
            if waiter.channel not in self._waiters:
                self._new.append(waiter.channel)
            topics = self._waiters.setdefault(waiter.channel, {})
            self._used_at[waiter.channel] = time.monotonic()
            waiter.listener = self
            self._count += 1
            for topic in waiter.topics:
                topics.setdefault(topic, set()).add(waiter)
            if waiter.channel in self._heard:
                waiter.ring()
            was_running, self._is_running = self._is_running, True
        return not was_running

    def remove(self, waiter: Waiter) -> None:
        with self._lock:
            self._count -= 1
            self._used_at[waiter.channel], topics = time.monotonic(), self._waiters[waiter.channel]
            for topic in waiter.topics:
                topics[topic].remove(waiter)
                if not topics[topic]:
                    del topics[topic]

    def pace(self, waiter: Waiter) -> None:
        waiter.pace(self._count, deaf=self._is_deaf)

    def stop(self) -> None:
        self._is_stopped = True

    def run(self, may_listen: Callable[[], Op[bool]]) -> Op[None]:
        is_wanted = True
        while is_wanted:
            if self._open_pubsub is None or time.monotonic() < self._retry_at:
                yield Sleep(_TIDY_SECONDS / 4)
                self._tidy()
            else:
                yield from self._try_to_listen(self._open_pubsub, may_listen)
            with self._lock:
                is_wanted = self._is_running = bool(self._waiters) and not self._is_stopped

    def _try_to_listen(self, open_pubsub: Callable[[], Any], may_listen: Callable[[], Op[bool]]) -> Op[None]:
        try:
            if not (yield from may_listen()):
                raise NoPermissionError
            yield from self._listen_with(open_pubsub())
        except Exception as error:  # The waiters' own reads report what is wrong with Redis.
            is_refused = isinstance(error, NoPermissionError)
            self._retry_at = time.monotonic() + (_RETRY_IF_REFUSED if is_refused else _RETRY_SECONDS)
            if is_refused and not self._was_refused:
                self._was_refused, fix = True, "give this user the rules in deploy/redis/acl.sh"
                log(logging.WARNING, "cannot_subscribe", "may not subscribe, so waiters poll", fix=fix)
            if not self._is_deaf:
                self._is_deaf = True
                for channel in list(self._waiters):
                    self._ring(channel)

    def _listen_with(self, pubsub: Any) -> Op[None]:
        is_collected = False
        try:
            yield from self._listen(pubsub)
        except GeneratorExit:
            is_collected = True
            raise
        finally:
            self._heard.clear()
            if not is_collected:
                with contextlib.suppress(Exception):
                    yield Call(getattr(pubsub, "aclose", None) or pubsub.close, inline=True)

    def _listen(self, pubsub: Any) -> Op[None]:
        with self._lock:
            self._new = list(self._waiters)
        heard_at = tidied_at = time.monotonic()
        while self._waiters and not self._is_stopped:
            with self._lock:
                new, self._new = self._new[:1000], self._new[1000:]
            if new:
                yield Call(partial(pubsub.subscribe, *new), inline=True)
            message = yield Call(partial(pubsub.get_message, timeout=_READ_SECONDS), inline=True)
            now = time.monotonic()
            if message:
                heard_at, self._is_deaf = now, False
                self._take(message, pubsub.encoder.encode)
            if now - tidied_at >= _TIDY_SECONDS / 2:
                tidied_at = now
                if now - heard_at > _HUNG_AFTER:
                    raise TimeoutError
                if now - heard_at > _PING_AFTER:
                    yield Call(pubsub.ping, inline=True)
                if unused := self._tidy():
                    yield Call(partial(pubsub.unsubscribe, *unused), inline=True)

    def _take(self, message: dict[str, Any], as_bytes: Callable[[Any], bytes]) -> None:
        if message["type"] == "message":
            self._ring(as_bytes(message["channel"]), as_bytes(message["data"]))
        elif message["type"] == "subscribe":  # Also after a reconnection, when news may have been missed.
            with self._lock:
                if (channel := as_bytes(message["channel"])) in self._waiters:
                    self._heard.add(channel)
                    self._ring(channel)

    def _ring(self, channel: bytes, topic: bytes | None = None) -> None:
        with self._lock:
            topics = self._waiters.get(channel, {})
            for waiters in list(topics.values()) if topic is None else [topics.get(topic, set())]:
                for waiter in list(waiters):
                    waiter.ring()

    def _tidy(self) -> list[bytes]:
        """Forget the channels that have been without a waiter for a while, and give their names."""
        with self._lock:
            before = time.monotonic() - _TIDY_SECONDS
            unused = [c for c, topics in self._waiters.items() if not topics and self._used_at[c] < before]
            for channel in unused:
                del self._waiters[channel], self._used_at[channel]
            self._heard.difference_update(unused)
            self._new = [channel for channel in self._new if channel in self._waiters]
            return unused
