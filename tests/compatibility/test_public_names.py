"""Pins what programs and scripts may rely on. Lines may be added to `public_names.txt`, but once released
none may go or change, except to gain an optional parameter."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import typer

from memstore._settings import AllSettings
from memstore.cli import app

ROOT = Path(__file__).parents[2]
reference = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "reference.py")))


def python_names():
    for module, name, value in reference.public_names():
        if not inspect.isclass(value):
            yield f"{module}.{reference.call_form(name, value)}"
            continue
        form = reference.call_form(name, value) if reference.is_made_by_users(name, value) else name
        yield f"{module}.{form}"
        if issubclass(value, Exception):
            yield from (f"{module}.{name} is a {base.__name__}" for base in value.__bases__)
        yield from (f"{module}.{name}.{field}" for field in reference.fields_of(value))
        for member_name, member in reference.members_of(value):
            form = member_name if isinstance(member, property) else reference.call_form(member_name, member)
            yield f"{module}.{name}.{form}" + " async" * inspect.iscoroutinefunction(member)


def command_names():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p.name.upper() for p in command.params if p.param_type_name == "argument"]
        yield " ".join(["command", name, *arguments])
        options = [option for p in command.params if p.param_type_name == "option" for option in p.opts]
        yield from (f"command {name} {option}" for option in options)


def current():
    settings = [f"setting {name}={field.default!r}" for name, field in AllSettings.model_fields.items()]
    return sorted({*python_names(), *command_names(), *settings})


def test_the_public_names_and_signatures_are_those_pinned():
    assert current() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run python scripts/reference.py"


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in AllSettings.model_fields if f"`{name}`" not in manual] == []


if __name__ == "__main__":
    print(*current(), sep="\n")
