"""Help, the version, mistakes on the command line, completion, and `.env`."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from memstore import MemStore
from memstore._settings import load_settings
from memstore.cli import app
from memstore.cli._output import Exit
from support.commands import cli_fixture  # noqa: F401
from support.servers import free_port

COMMANDS = sorted(typer.main.get_command(app).commands)
MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"


def test_help_imports_nothing_slow():
    code = f"""
import sys
from memstore.cli import app
for words in [[], *([name] for name in {COMMANDS})]:
    assert app([*words, "--help"], standalone_mode=False) == 0
print("imported:", *sorted({{"anthropic", "rq", "pydantic_settings", "prompt_toolkit"}} & sys.modules.keys()))
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.count("Usage:") == 1 + len(COMMANDS)
    assert ran.stdout.splitlines()[-1] == "imported:"


def below(command, words=()):
    yield pytest.param(words, command, id=" ".join(words) or "memstore")
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from below(subcommand, (*words, name))


@pytest.mark.parametrize(("words", "command"), list(below(typer.main.get_command(app))))
def test_help_has_every_option_and_none_of_python_s_notation(words, command, capsys):
    assert app([*words, "-h"], prog_name="memstore", standalone_mode=False) == 0
    text = capsys.readouterr().out
    assert re.findall(r"<\w|[{}]|\[\[|x[<>]=|\[default|\b(?:None|True|False)\b", text) == []
    for param in command.params:
        assert param.help
        if param.param_type_name == "option":
            names = ", ".join([*sorted(param.opts, key=len), *param.secondary_opts])
            value = "" if param.is_flag else " [A-Z]+"
            assert re.search(rf"^  {names}{value}(  |$)", text, re.MULTILINE)
    for name in getattr(command, "commands", {}):
        assert f"\n  {name}  " in text


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("fork", "Usage: memstore fork ID [NEW_ID] [OPTIONS]"),
        ("delete", "Usage: memstore delete ID... [OPTIONS]"),
        ("doctor", "Usage: memstore doctor [ID...] [OPTIONS]"),
        ("owner export", "Usage: memstore owner export NAME --output FILE [OPTIONS]"),
        ("sessions", "-n, --limit N At most this many. Default: 50 --all List every one. --json"),
        ("context", "--tools FILE"),
        ("worker", "Default: any free one --metrics-host HOST"),
        ("chat", "--recall, --no-recall Let the model search old messages. Default: on"),
    ],
)
def test_help_says_what_to_type(cli, words, expected):
    assert expected in " ".join(cli(*words.split(), "--help").out.split())


def test_no_arguments_give_the_help(cli):
    ran = cli()
    assert ran.code == 0 and all(f" {name} " in ran.out for name in COMMANDS)


def test_version(cli):
    assert cli("--version") == (0, f"memstore {version('memstore')}\n", "")


def test_the_manual_has_every_command_and_exit_code():
    manual = MANUAL.read_text()
    assert sorted(set(re.findall(r"^\| `memstore ([\w-]+)", manual, re.MULTILINE))) == COMMANDS
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", manual, re.MULTILINE)] == [0, *Exit]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["shw"], "Did you mean 'show'?"),
        (["show"], "memstore show --help"),
        (["show", "s", "--jsno"], "--jsno"),
        (["show", "s", "-n", "0"], "--limit"),
        (["show", "s", "-n", "9" * 30], "--limit"),
        (["rewind", "s", "last"], "SEQ"),
        (["show", " "], "blank"),
        (["show", "a\x1b[2Jb"], "unprintable"),
        (["show", "caf\udce9"], "unprintable"),
        (["top", "--interval", "0"], "--interval"),
        (["top", "--span", "nan"], "--span"),
        (["context", "s", "--tools", "missing.json"], "missing.json"),
    ],
    ids=ascii,
)
def test_a_mistake_is_one_line(cli, arguments, words):
    cli(*arguments).refused(2, words)


@pytest.fixture
def complete(cli, monkeypatch):
    def offers(line):
        monkeypatch.setenv("_MEMSTORE_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        ran = cli()
        assert (ran.code, ran.err) == (0, "")
        return ran.out.split()

    return offers


def test_commands_options_and_session_ids_are_completed(complete, sync_store):
    for id in ("support-1", "поддержка", "support-2", "support-$(reboot)", "support 3", "--yes"):
        sync_store.session(id).append("hi")
    assert complete("memstore sta") == ["status"]
    assert complete("memstore tail --fo") == ["--follow"]
    for name in ("show", "delete", "doctor", "mail", "rewind"):
        assert complete(f"memstore {name} sup") == ["support-2", "support-1"]
    assert complete("memstore show ") == ["support-2", "поддержка", "support-1"]


def test_completion_is_silent_and_starts_nothing_without_a_server(complete, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMSTORE_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    assert complete("memstore show s") == []
    monkeypatch.delenv("MEMSTORE_REDIS_URL")
    assert complete("memstore show s") == []
    assert not (tmp_path / "data").exists()


SAVED_AS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "comments": lambda text: "# Settings\n" + text.replace("\n", "  # why\n"),
    "double quotes": lambda text: re.sub(r"=(.*)", r'="\1"', text),
    "single quotes": lambda text: re.sub(r"=(.*)", r"='\1'", text),
    "spaces": lambda text: re.sub(r"=(.*)", r" = \1 ", text),
    "export": lambda text: re.sub(r"(?m)^(?=\w)", "export ", text),
    "lower case": lambda text: re.sub(r"(?m)^\w+", lambda name: name[0].lower(), text),
    "no last newline": str.rstrip,
    "all at once": lambda text: (
        "\ufeff" + re.sub(r"(\w+)=(.*)", lambda line: f'export {line[1].lower()}="{line[2]}"\r\n\r', text)
    ),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_dotenv_gives_the_same_settings_however_it_was_saved(cli, url, monkeypatch, save):
    monkeypatch.delenv("MEMSTORE_REDIS_URL")
    text = (
        f"MEMSTORE_REDIS_URL={url}\nMEMSTORE_PREFIX=team\nMEMSTORE_CONTEXT_TOKENS=9000\n"
        "MEMSTORE_DRY_RUN=true\nMEMSTORE_LOG_FILE=журнал.log\nANTHROPIC_API_KEY=not-a-key\n"
    )
    Path(".env").write_bytes(save(text).encode())
    settings = load_settings()
    assert settings.redis_url.get_secret_value() == url
    assert settings.anthropic_api_key.get_secret_value() == "not-a-key"
    assert (settings.context_tokens, settings.dry_run, settings.log_file) == (9000, True, Path("журнал.log"))
    MemStore(url, prefix="team").session("ours").append("hi")
    assert cli("sessions", "--json").json["id"] == "ours"
