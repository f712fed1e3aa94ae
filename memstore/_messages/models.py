"""Telling whether two names are those of one model."""

import re
from functools import lru_cache

_PLATFORM = re.compile(r"^.*[/.](?=claude-)|^.*/")
_RELEASE = re.compile(r"(-0|-latest|[-@]\d{8})?(-v\d+(:\d+)?)?(@default)?(\[\w+\])?$")


@lru_cache(256)
def model_name(name: str) -> str:
    """Without the date, and without what Bedrock, Vertex or a gateway adds. A reply gives it otherwise."""
    return _RELEASE.sub("", _PLATFORM.sub("", name.lower()), count=1).replace(".", "-")


def is_other_model(model: str | None, names: tuple[str, ...]) -> bool:
    """Only if both sides are known. All are as `model_name` gives them."""
    return bool(model and names) and model not in names
