"""Makes Redis clients, and says where they point without giving away a password."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from memstore._errors import InvalidArgument, Unavailable
from memstore._local import LocalServer

if TYPE_CHECKING:
    from memstore._settings import Settings

_TIMEOUTS = {"socket_connect_timeout": 2, "socket_timeout": 4}
_MAX_CONNECTIONS = 512


def configured_url(settings: "Settings") -> str:
    """The URL that is set, or else that of the local server if it is up."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    server = LocalServer(settings.data_dir)
    if not server.is_running():
        raise Unavailable(
            "no Redis is set and the local server is not running: set MEMSTORE_REDIS_URL, "
            "run `memstore up`, or use MemStore.local()"
        )
    return server.url


def started_local_url(data_dir: Path | None) -> str:
    server = LocalServer(data_dir)
    server.start()
    return server.url


def client_from_url(client_class: Any, url: str, *, for_rq: bool = False) -> Any:
    """A client that connects on first use. It does not retry: operations do that themselves."""
    try:
        if url.count("@") > urlsplit(url).netloc.count("@") and not url.startswith("unix"):
            raise ValueError  # A part of the password would be taken for the address.
        client = client_class.from_url(url.strip(), max_connections=_MAX_CONNECTIONS, **_TIMEOUTS)
        pool = client.connection_pool
        if for_rq:
            pool.connection_kwargs["decode_responses"] = False
        pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options, without connecting.
    except (ValueError, TypeError):
        # The parser's own message can quote a part of the password.
        raise InvalidArgument(
            "the Redis URL is not valid; write it as redis://[USER:PASSWORD@]HOST:PORT/DB, rediss://... "
            "or unix:///PATH, with any / ? # @ in the password percent-encoded"
        ) from None
    return client


def queue_client(url: str, settings: "Settings") -> Any:
    """For RQ, which changes its client's timeouts, needs replies as bytes, and cannot run on a Cluster."""
    from redis import Redis

    return client_from_url(
        Redis, settings.queue_url.get_secret_value() if settings.queue_url else url, for_rq=True
    )


def connection_options(client: Any) -> dict[str, Any]:
    return dict(getattr(getattr(client, "connection_pool", None), "connection_kwargs", {}))


def address_of(client: Any) -> str:
    options = connection_options(client)
    if "host" in options:
        return f"{options['host']}:{options.get('port', 6379)}"
    return str(options.get("path", "the given client's server"))
