"""Test agents with no network, key or server: a strict stand-in for the Messages API, and fake stores."""

from memstore.testing._reply import Reply
from memstore.testing._rules import check_request
from memstore.testing._server import StandIn
from memstore.testing._stores import fake_async_store, fake_store

__all__ = ["Reply", "StandIn", "check_request", "fake_async_store", "fake_store"]
