"""Stopping an operation dead before any of its commands, as if its process were killed."""

import contextlib
import itertools
import types
from functools import partial

from redis import RedisError

from memstore._redis.effects import Apart, Call, Send


class Killed(Exception):
    pass


def in_steps(store, operation, before_step):
    """Runs it as the driver does. If `before_step` raises, it stops dead, with no cleaning up."""

    def watched():
        resume, answer = operation.send, None
        for number in itertools.count():
            try:
                effect = resume(answer)
            except StopIteration as done:
                return done.value
            if isinstance(effect, Send):
                try:
                    before_step(number)
                except Killed:
                    _bury(operation)
                    raise
            try:
                resume, answer = operation.send, (yield effect)
            except RedisError as error:
                resume, answer = operation.throw, error

    return store._driver.run(watched())


def _bury(operation):
    """Whatever it would still like to do is not done."""
    with contextlib.suppress(Killed):
        while True:
            operation.throw(Killed)


@contextlib.contextmanager
def dying_at(store, steps):
    """The store's process is as good as killed after so many commands and blocking calls."""
    death, driver, numbers = types.SimpleNamespace(happened=False), store._driver, itertools.count()

    def unless_dead(perform, effect):
        if isinstance(effect, Send | Call | Apart) and next(numbers) >= steps:
            death.happened = True
            raise Killed
        return perform(effect)

    driver.send, driver._perform = (partial(unless_dead, each) for each in (driver.send, driver._perform))
    with contextlib.suppress(Killed):
        yield death
    del driver.send, driver._perform
