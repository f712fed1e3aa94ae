"""The Redis deployments that a run can use."""

import time

import redis

from support.servers import RedisServer

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def connect(server):
    return redis.Redis("127.0.0.1", server.port, decode_responses=True)


class Standalone:
    def __init__(self, directory, stack):
        self._server = stack.enter_context(RedisServer(directory, *DURABLE))
        self.url, self.settings = self._server.url, {}

    def primaries(self):
        """The servers that take sessions' writes."""
        return [self._server]

    def restart(self, random):
        server = random.choice(self.primaries())
        server.kill()
        time.sleep(random.uniform(0, 0.5))
        server.start()

    def queue(self):
        return connect(self.primaries()[0])

    def client(self):
        """Reaches every session's keys."""
        return connect(self.primaries()[0])


STAGES = {"standalone": Standalone}
