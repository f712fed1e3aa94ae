"""Writes docs/reference.md from the docstrings: `python scripts/reference.py`."""

import dataclasses
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = (
    "memstore",
    "memstore.adapters",
    "memstore.policies",
    "memstore.summarizers",
    "memstore.testing",
    "memstore.integrations.openai_agents",
    "memstore.integrations.claude_agent_sdk",
    "memstore.integrations.langchain",
    "memstore.integrations.pydantic_ai",
    "memstore_workers",
)
_INTRO = """\
# Reference

Every public name. `help()` has the rest of each docstring, and [Settings](settings.md) the settings and
the fields of `Policy`. Anything that is not here may change. `python scripts/reference.py` writes this page.
"""
_ALIASES = {
    "Summarizer": "The type of a summariser: a function from a `SummaryRequest` to text or a `SummaryReply`."
}


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("memstore")


def call_form(name: str, value: Any) -> str:
    """The name with its parameters and their defaults."""
    if not is_ours(value.__init__ if inspect.isclass(value) else value) or name in _ALIASES:
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_shown(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return name + str(inspect.Signature(parameters))


def _shown(default: Any) -> Any:
    class Named(str):
        __repr__ = str.__str__

    return Named(default.__name__) if inspect.isfunction(default) else default


def fields_of(cls: type) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    declared = [name for base in cls.__mro__[::-1] if is_ours(base) for name in inspect.get_annotations(base)]
    return [name for name in dict.fromkeys(declared) if not name.startswith("_")]


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """Its own methods and properties, in the order of the source."""
    for base in filter(is_ours, cls.__mro__):
        for name, member in vars(base).items():
            if not name.startswith("_") and (isinstance(member, property) or inspect.isroutine(member)):
                yield name, getattr(cls, name)


def public_names() -> Iterator[tuple[str, str, Any]]:
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            yield module_name, name, getattr(module, name)


def is_made_by_users(name: str, cls: type) -> bool:
    """Other classes' constructors are not public: memstore hands their objects out."""
    is_handle = cls.__module__.startswith("memstore._clients") and not name.endswith(("MemStore", "Memory"))
    return not (is_handle or cls.__module__ == "memstore._values" or name == "SavedTranscript")


def _summary(name: str, value: Any) -> str:
    text = _ALIASES.get(name) or inspect.cleandoc(value.__doc__ or "")
    if not text or text.startswith(f"{name}("):
        raise SystemExit(f"{name} has no docstring")
    return " ".join(text.partition("\n\n")[0].split()).replace("|", "\\|")


def _rows(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if not inspect.isclass(value):
        yield call_form(name, value), _summary(name, value)
        return
    shows_call = is_made_by_users(name, value) and name != "Policy"
    fields = "" if shows_call or name == "Policy" else ", ".join(f"`{field}`" for field in fields_of(value))
    yield (
        call_form(name, value) if shows_call else name,
        _summary(name, value) + (f" It has {fields}." if fields else ""),
    )
    if not name.startswith("Async"):
        for member_name, member in members_of(value):
            form = member_name if isinstance(member, property) else call_form(member_name, member)
            yield f"{name}.{form}", _summary(member_name, member)


def page() -> str:
    lines, current = [_INTRO.rstrip()], None
    for module, name, value in public_names():
        if module != current:
            lines += ["", f"## `{module}`", "", "| Name | Is |", "|---|---|"]
            current = module
        lines += [f"| `{form}` | {summary} |" for form, summary in _rows(name, value)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
