"""Pins what programs and scripts may rely on. Lines may be added to `public_names.txt`, and none may go or
change. A function that gains optional parameters gets a new line beside its old one."""

import ast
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


def parameters_in(line):
    """The name, the positional parameters, and the keyword ones, each with its default."""
    name, _, rest = line.partition("(")
    given, _, suffix = rest.rpartition(")")
    args = ast.parse(f"def f({given}): ...").body[0].args
    defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults
    positional = [(a.arg, d and ast.unparse(d)) for a, d in zip(args.args, defaults, strict=True)]
    keywords = {(a.arg, d and ast.unparse(d)) for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True)}
    keywords |= {(mark, "") for mark, arg in (("*", args.vararg), ("**", args.kwarg)) if arg}
    return name + suffix, positional, keywords


def only_gained_options(old, new):
    if "(" not in old or old.partition("(")[0] != new.partition("(")[0]:
        return False
    (name, positional, keywords), (new_name, new_positional, new_keywords) = map(parameters_in, (old, new))
    gained = [*new_positional[len(positional) :], *(new_keywords - keywords)]
    kept = name == new_name and new_positional[: len(positional)] == positional and keywords <= new_keywords
    return kept and all(default is not None for _, default in gained)


def test_the_public_names_and_signatures_are_those_pinned():
    pinned, now = set(Path(__file__).with_name("public_names.txt").read_text().splitlines()), set(current())
    assert now - pinned == set(), "add these lines"
    assert [old for old in pinned - now if not any(only_gained_options(old, new) for new in now)] == []


def test_only_a_gain_of_options_passes_for_compatible():
    old = "m.f(a, b=1, *, c=2)"
    assert only_gained_options(old, "m.f(a, b=1, d=0, *, e=3, c=2, **more)")
    for new in (
        "(a, b=1)",
        "(a, b=2, *, c=2)",
        "(a, d=0, b=1, *, c=2)",
        "(a, b=1, *, c=2, e)",
        "(a, b=1, *, c=2) async",
    ):
        assert not only_gained_options(old, "m.f" + new)


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run python scripts/reference.py"


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in AllSettings.model_fields if f"`{name}`" not in manual] == []


if __name__ == "__main__":
    print(*current(), sep="\n")
