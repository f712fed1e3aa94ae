"""memstore's log lines, and how the commands print them. No line holds message content."""

import json
import logging
import logging.handlers
from pathlib import Path
from typing import Any

from memstore._errors import InvalidArgument

logger = logging.getLogger("memstore")

ROTATE_AT = 4 * 2**20
_LEVELS = {
    "silent": logging.CRITICAL + 1,
    "error": logging.ERROR,
    "info": logging.INFO,
    "debug": logging.DEBUG,
}


def log(level: int, action: str, text: str, **fields: Any) -> None:
    """One line: `text`, then the fields as name=JSON, so that no value can break or forge a line."""
    if logger.isEnabledFor(level):
        pairs = "".join(f" {name}={_printable(value)}" for name, value in fields.items())
        logger.log(level, "%s%s", text, pairs, extra={"action": action, "fields": fields})


def _printable(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": round(record.created, 3), "level": record.levelname.lower()}
        line |= {"action": getattr(record, "action", None), "message": record.getMessage()}
        return _printable(line | getattr(record, "fields", {}))


def configure_logging(level: str, form: str, file: Path | None) -> None:
    """Send memstore's lines to standard error, and to `file` if there is one."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if file:
        try:
            path = file.expanduser()
            handlers.append(
                logging.handlers.RotatingFileHandler(
                    path, maxBytes=ROTATE_AT, backupCount=3, encoding="utf-8"
                )
            )
        except OSError as error:
            raise InvalidArgument(
                f"the log file {str(file)!r} cannot be written ({error.strerror})"
            ) from None
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    for handler in handlers:
        handler.setFormatter(_JsonFormatter() if form == "json" else text)
    logger.handlers = handlers
    logger.setLevel(_LEVELS[level])
    logger.propagate = False
