"""A real Redis on this machine, which memstore finds or installs, starts and stops."""

from memstore._local.binaries import cli_binary, server_binary
from memstore._local.server import LocalServer

__all__ = ["LocalServer", "cli_binary", "server_binary"]
