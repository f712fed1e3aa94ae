"""Writes each command's help, since typer's own shows Python's types, such as `<bool>` after a flag."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption

_PLACEHOLDERS = {int: "N", Path: "FILE", str: "TEXT"}
"""For an option that has no `metavar`."""


def use_plain_help(command: Any) -> None:
    """Make `command`, and all the commands below it, describe themselves in this module's way."""
    command.format_help = partial(_write_help, command)
    for subcommand in _subcommands(command).values():
        use_plain_help(subcommand)


def _subcommands(command: Any) -> dict[str, Any]:
    return dict(command.commands) if isinstance(command, TyperGroup) else {}


def _write_help(command: Any, context: Any, page: Any) -> None:
    # `--help` works everywhere, but only the first page lists it.
    params = [p for p in (command.params if context.parent else command.get_params(context)) if not p.hidden]
    arguments = [param for param in params if isinstance(param, TyperArgument)]
    options = [param for param in params if isinstance(param, TyperOption)]
    subcommands = {name: each for name, each in _subcommands(command).items() if not each.hidden}

    usage = [_in_usage(argument) for argument in arguments]
    usage += [f"{max(option.opts, key=len)} {_placeholder(option)}" for option in options if option.required]
    if any(not option.required for option in options):
        usage.append("[OPTIONS]")
    if subcommands:
        usage.append("COMMAND ...")
    page.write_text(" ".join(["Usage:", context.command_path, *usage]))
    page.write_paragraph()
    page.write_text(command.help or "")

    sections = defaultdict(list)
    for argument in arguments:
        sections["Arguments"].append((_placeholder(argument), _described(argument)))
    for name, each in subcommands.items():
        first_paragraph = (each.help or "").partition("\n\n")[0]
        sections[_section(each, "Commands")].append((name, first_paragraph))
    for option in options:
        sections[_section(option, "Options")].append((_spellings(option), _described(option)))
    for title, rows in sections.items():
        with page.section(title):
            page.write_dl(rows)


def _section(item: Any, otherwise: str) -> str:
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else otherwise


def _placeholder(param: TyperArgument | TyperOption) -> str:
    by_type = _PLACEHOLDERS.get(param.type_descriptor.annotation) if isinstance(param, TyperOption) else None
    return param.metavar or by_type or param.name.upper()


def _in_usage(argument: TyperArgument) -> str:
    word = _placeholder(argument) + ("" if argument.nargs == 1 else "...")
    return word if argument.required else f"[{word}]"


def _spellings(option: TyperOption) -> str:
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return names if option.is_flag else f"{names} {_placeholder(option)}"


def _described(param: TyperArgument | TyperOption) -> str:
    """Its help, and its default unless that is off, zero or empty."""
    default = param.show_default if isinstance(param.show_default, str) else param.default
    shown = "on" if default is True else default
    return f"{param.help or ''} Default: {shown}" if shown else param.help or ""
