"""Reads Redis URLs. Sentinel and Cluster have none of their own, so memstore adds two schemes."""

import re
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

from redis.connection import parse_url

_LISTED = re.compile(r"(\w+\+(?:sentinel|cluster)://)([^/?#\s]*\[[^/?#]*)", re.IGNORECASE)


class Target(NamedTuple):
    kind: Literal["sentinel", "cluster"]
    hosts: list[tuple[str, int]]
    service: str
    options: dict[str, Any]
    """The login, the database and the query's options, as arguments for a client."""


def several_hosts(url: str) -> Target | None:
    """None for a URL that redis-py reads itself. Raises `ValueError`, whose text may quote a password."""
    listed = _LISTED.match(url)  # `urlsplit` may refuse a list that has an IPv6 address in it.
    parts = urlsplit(listed[1] + url[listed.end() :])._replace(netloc=listed[2]) if listed else urlsplit(url)
    if url.count("@") > parts.netloc.count("@") and parts.scheme != "unix":
        raise ValueError  # A part of the password would be taken for the address.
    scheme, _, kind = parts.scheme.partition("+")
    if kind not in ("sentinel", "cluster"):
        return None
    login, at, addresses = parts.netloc.rpartition("@")
    hosts = [urlsplit(f"//{address.strip()}") for address in addresses.split(",")]
    service, _, db = parts.path.strip("/").partition("/") if kind == "sentinel" else ("", "", parts.path)
    options = parse_url(urlunsplit((scheme, f"{login}{at}host", db, parts.query, "")))  # type: ignore[no-untyped-call]
    del options["host"]
    if options.pop("connection_class", None):
        options["ssl"] = True
    if not all(host.hostname for host in hosts) or (
        options.pop("db", 0) if kind == "cluster" else not service
    ):
        raise ValueError
    usual_port = 26379 if kind == "sentinel" else 6379
    return Target(
        "sentinel" if kind == "sentinel" else "cluster",
        [(host.hostname or "", host.port or usual_port) for host in hosts],
        unquote(service),
        options,
    )
