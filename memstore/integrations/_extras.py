"""Says which extra to install when a framework is missing."""

from importlib.util import find_spec

from memstore import MemStoreError


class MissingExtra(MemStoreError, ImportError):
    """An integration's framework is not installed."""


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(
            f'this needs the {extra} extra; in memstore\'s folder, run: pip install ".[{extra}]"'
        )
