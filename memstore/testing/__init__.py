"""Test agents without a network or a key: a strict stand-in for the Messages API."""

from memstore.testing._reply import Reply
from memstore.testing._rules import check_request
from memstore.testing._server import StandIn

__all__ = ["Reply", "StandIn", "check_request"]
