"""The demo from start to end."""

import os
import shlex
import shutil
import sys
import warnings
from pathlib import Path

from memstore import InvalidArgument, MemStore, Policy, Session
from memstore._clients.base import settings_from
from memstore._local import LocalServer, cli_binary
from memstore._local.files import is_locked, locked
from memstore._messages.blocks import Message
from memstore._policy import threshold
from memstore._redis.keys import Keys
from memstore._transcripts import read_messages
from memstore.cli._demo.checks import Reports, run_checks
from memstore.cli._demo.children import Children
from memstore.cli._demo.plan import choose_policy, plan_steps
from memstore.cli._demo.replay import Replay
from memstore.cli._demo.screen import Screen
from memstore.cli._output import counted, print_error
from memstore.summarizers._resolve import resolve_summarizer

PREFIX = "memstore-demo"  # Its own, so that neither its workers nor the user's see the other's sessions.
SESSION = "demo"
CONVERSATION = Path(__file__).with_name("conversation.jsonl")
_SPARE_SECONDS = 60  # Beyond the summariser's own time limit.


def run_demo(
    file: Path | None,
    conversation: int | None,
    *,
    agents: int,
    workers: int,
    summarizer: str,
    context_tokens: int | None,
    pause: float,
) -> bool:
    """Whether every check passed. All that can be refused is refused before the server is started."""
    settings = settings_from({})
    sys.path.append(os.getcwd())  # noqa: PTH109 - where the workers will look for module:object.
    resolve_summarizer(summarizer, settings)
    messages = _read(file or CONVERSATION, conversation)
    steps, policy = plan_steps(messages), choose_policy(messages, context_tokens)

    screen, server = Screen(policy), LocalServer(settings.data_dir)
    server.start()
    try:
        # Two demos at once would share a session and a queue.
        if is_locked(lock := server.data_dir / "demo.lock"):
            screen.say("Waiting for another demo on this server to end.")
        with locked(lock), MemStore(server.url, prefix=PREFIX) as store:
            session = store.session(SESSION)
            session.delete()
            screen.say(
                f"Replaying {file.name if file else 'the sample conversation'}: "
                f"{counted(len(messages), 'message')} in {counted(steps[-1].turn, 'turn')}.\n"
                f"Processes: {counted(agents, 'agent')} on one session, and {counted(workers, 'worker')} "
                f"with the {summarizer} summariser.\n"
                f"A context may hold {policy.context_tokens:,} tokens. Workers summarise from "
                f"{threshold(policy):,}."
            )
            with Children(os.environ | _child_settings(server)) as children:
                replay = Replay(session, policy, children, screen, settings.summary_timeout + _SPARE_SECONDS)
                replay.start(agents, workers, summarizer)
                screen.heading()
                replay.run(steps, pause)
            passed = _report(screen, session, messages, replay.reports, policy)
        screen.say("\nSee the first messages, the newest summary and the counters for yourself:")
        for command in _redis_commands(server):
            screen.say(f"  {command}")
        return passed
    finally:
        if server.is_running():
            moved = settings.data_dir or "XDG_DATA_HOME" in os.environ
            where = f"MEMSTORE_DATA_DIR={shlex.quote(str(server.data_dir))} " if moved else ""
            screen.say("\nThe local server is still running. To stop it, keeping its data:")
            screen.say(f"  {where}{shlex.quote(sys.executable)} -m memstore down")


def _read(file: Path, conversation: int | None) -> list[Message]:
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            messages = list(read_messages(file, conversation))
    except OSError as error:
        raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None
    for warning in caught or ():
        print_error(str(warning.message))
    if not messages:
        raise InvalidArgument(f"{file} holds no messages; leave the file out to replay the sample")
    return messages


def _child_settings(server: LocalServer) -> dict[str, str]:
    """As variables, which outrank the user's `.env`."""
    return {
        "MEMSTORE_REDIS_URL": server.url,
        "MEMSTORE_PREFIX": PREFIX,
        "MEMSTORE_CONCURRENCY": "1",
        "MEMSTORE_LOG_LEVEL": "info",
        "MEMSTORE_LOG_FORMAT": "json",
        "MEMSTORE_LOG_FILE": os.devnull,
    }


def _report(
    screen: Screen, session: Session, messages: list[Message], reports: Reports, policy: Policy
) -> bool:
    checks = run_checks(session, messages, reports, policy.context_tokens)
    screen.say("\nChecks", "bold")
    for check in checks:
        screen.check(check)
    passed = all(check.passed is not False for check in checks)
    status = session.status()
    if not passed:
        screen.say("\nThe demo FAILED.", "bold red")
    elif status.summaries:
        screen.say(
            f"\nThe log holds {status.total_tokens:,} tokens, and the next context would take about "
            f"{session.context().tokens:,}."
        )
    elif status.tokens < threshold(policy):
        screen.say(
            f"\nThis conversation is too short to need a summary ({status.tokens:,} of {threshold(policy):,} "
            "tokens),\nso compaction was not shown. Try a longer one, or a smaller --context-tokens."
        )
    else:
        screen.say(f"\nNo summary was made, so compaction was not shown. The session is {status.reason}.")
    return passed


def _redis_commands(server: LocalServer) -> list[str]:
    binary = cli_binary() or Path("redis-cli")
    program = binary.name if shutil.which(binary.name) == str(binary) else str(binary)
    keys = Keys(PREFIX, SESSION)
    return [
        shlex.join([program, "-s", str(server.socket), "--raw", command, keys[key].decode(), *arguments])
        for command, key, *arguments in (
            ("LRANGE", "messages", "0", "2"),
            ("LINDEX", "summaries", "-1"),
            ("HGETALL", "state"),
        )
    ]
