"""Settings: from arguments, then `MEMSTORE_*` variables, then `.env`.

pydantic is slow to import, so this module is imported when the first store is made.
"""

import difflib
import logging
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, create_model
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from memstore._errors import InvalidArgument
from memstore._logging import log
from memstore._policy import Policy, chosen_fields

_Seconds = Annotated[float, Field(ge=0.05, le=86_400)]
_Count = Annotated[int, Field(ge=1)]
_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def _listed(keys: Any) -> Any:
    """A JSON list, also as it is once a shell has taken its quotes away, or one key alone."""
    if not isinstance(keys, str):
        return keys or []
    if not (found := re.findall(r"""[^\s,\[\]"']+""", keys)) and "".join(keys.split()) != "[]":
        raise ValueError("it has no key; `memstore keygen` makes one")
    return found


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MEMSTORE_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        populate_by_name=True,
    )

    redis_url: SecretStr | None = None
    queue_url: SecretStr | None = None
    sharded: bool = False
    sentinel_username: str | None = None
    sentinel_password: SecretStr | None = None
    min_replicas: Annotated[int, Field(ge=0, le=100)] = 0
    replica_timeout: _Seconds = 1
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,64}$")] = "memstore"
    data_dir: Path | None = None
    retry_for: Annotated[float, Field(ge=0, le=240)] = 3
    cache_bytes: Annotated[int, Field(ge=0)] = 64 * 2**20
    archive_url: SecretStr | None = None
    encryption_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_listed)] = []

    lock_ttl: _Seconds = 30
    turn_ttl: _Seconds = 30
    mail_ttl: _Seconds = 30
    mail_tries: _Count = 5
    mailbox_size: _Count = 10_000

    summarizer: str = "anthropic"
    summary_model: str | None = None
    summary_timeout: _Seconds = 120
    anthropic_api_key: SecretStr | None = Field(None, validation_alias="ANTHROPIC_API_KEY")
    anthropic_base_url: str | None = Field(None, validation_alias="ANTHROPIC_BASE_URL", repr=False)
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    openai_base_url: str | None = Field(None, validation_alias="OPENAI_BASE_URL", repr=False)
    embedder: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    metrics: bool = True
    metrics_host: str = "127.0.0.1"
    metrics_port: Annotated[int, Field(ge=0, le=65_535)] = 0

    log_level: Annotated[Literal["silent", "error", "info", "debug"], _AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], _AnyCase] = "text"
    log_file: Path | None = None

    def default_policy(self) -> Policy:
        return Policy(**{field.name: getattr(self, field.name) for field in fields(Policy)})


# Each field of Policy is a setting too. Together they are the policy of new sessions.
_POLICY_FIELDS: dict[str, Any] = {field.name: (field.type, field.default) for field in fields(Policy)}
_NEVER = BeforeValidator(lambda value: None if str(value).lower() in ("none", "null", "never") else value)
_POLICY_FIELDS["archive_after"] = Annotated[float | None, _NEVER], Policy.archive_after
AllSettings: type[Settings] = create_model("AllSettings", __base__=Settings, **_POLICY_FIELDS)


def load_settings(**given: Any) -> Settings:
    """Read the settings. `policy=Policy(...)` gives all the policy's fields at once."""
    if isinstance(given.get("policy"), Policy):
        given = chosen_fields(given.pop("policy")) | given
    if unknown := sorted(given.keys() - AllSettings.model_fields.keys()):
        known = ", ".join(sorted(AllSettings.model_fields))
        raise InvalidArgument(f"there is no setting named {unknown[0]!r}; the settings are {known}")
    try:
        settings = AllSettings(**given)
    except ValidationError as error:
        problem = error.errors()[0]  # Its own text would quote the value, which may be a secret.
        name = str(problem["loc"][0])
        raise InvalidArgument(f"the setting {name} (MEMSTORE_{name.upper()}): {problem['msg']}") from None
    except UnicodeDecodeError:
        raise InvalidArgument("the file .env is not UTF-8; save it again as UTF-8") from None
    settings.default_policy()
    variables = _variables()
    if not settings.encryption_keys and "encryption_keys" not in given and variables.get(_KEYS) == "":
        _warn_once(_KEYS, "empty_setting", "the setting is empty, so nothing is sealed", "set or remove it")
    for name, fix in unknown_variables(variables).items():
        _warn_once(name, "unknown_setting", "ignored a name that is no setting", fix)
    return settings


def _warn_once(name: str, action: str, text: str, fix: str) -> None:
    if name not in _reported:
        _reported.add(name)
        log(logging.WARNING, action, text, name=name, fix=fix)


def _variables() -> dict[str, str | None]:
    in_file = dotenv_values(".env", encoding="utf-8-sig") if Path(".env").is_file() else {}
    return {**in_file, **os.environ}


# Kubernetes makes variables for a service whose name starts with "memstore". The rest are for tests.
_NOT_MEANT_AS_SETTINGS = re.compile(r"(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_\w+)|TEST_\w+")
_reported: set[str] = set()
_KEYS = "MEMSTORE_ENCRYPTION_KEYS"


def unknown_variables(variables: dict[str, str | None] | None = None) -> dict[str, str]:
    """The `MEMSTORE_` names in the environment or in `.env` that do nothing, each with its likely fix."""
    known = [name.upper() for name in AllSettings.model_fields]
    found = {}
    for name, value in (variables or _variables()).items():
        start, _, rest = name.upper().partition("_")
        is_a_service = rest.endswith("PORT") and (value or "").startswith("tcp://")
        if start != "MEMSTORE" or rest in known or is_a_service or _NOT_MEANT_AS_SETTINGS.fullmatch(rest):
            continue
        close = difflib.get_close_matches(rest, known, n=1)
        found[name] = (
            f"rename it to MEMSTORE_{close[0]}" if close else "remove it; the manual lists the settings"
        )
    return found
