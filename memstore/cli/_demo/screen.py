"""What the demo prints. Lines are only ever added, so a pipe gets what a terminal does, less the colour."""

from rich.console import Console
from rich.text import Text

from memstore import Policy
from memstore._messages.blocks import is_prompt
from memstore._messages.text import text_of
from memstore._policy import threshold
from memstore.cli._demo.checks import Check, Measured
from memstore.cli._demo.plan import Step
from memstore.cli._output import printable

_BAR = 25
_LONGEST_LABEL = 200
_VERDICTS = {True: ("ok", "green"), False: ("FAILED", "bold red"), None: ("n/a", "yellow")}


class Screen:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._console = Console(soft_wrap=True)  # A wrapped command could not be pasted.
        self._full, self._empty = "#." if self._console.options.ascii_only else "█░"
        self._prompt = ""

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(self._text(text, style))

    def _text(self, text: str, style: str = "") -> Text:
        """As `Text`, which is never read as markup."""
        encoding = self._console.encoding
        return Text(printable(text).encode(encoding, "replace").decode(encoding), style)

    def heading(self) -> None:
        self.say(f"\n{'turn':>5}  {'process':<9} {'context':<{_BAR}} {'tokens':>7}  prompt", "bold")

    def step(self, agent: str, step: Step, context: Measured | None) -> None:
        """Note a step, and print a line for it if it has a context to show."""
        if is_prompt(step.message):
            self._prompt = " ".join(text_of(step.message)[:_LONGEST_LABEL].split())
        if context is None:
            return
        filled = min(_BAR, round(_BAR * context.tokens / self._policy.context_tokens))
        line = Text.assemble(
            f"{step.turn:>5}  {agent:<9} ",
            (self._full * filled, "yellow" if context.tokens >= threshold(self._policy) else "green"),
            (self._empty * (_BAR - filled), "dim"),
            f" {context.tokens:>7,}  ",
        )
        label = self._text(self._prompt or "(the same turn)")
        room = max(20, self._console.width - line.cell_len - 1)
        if label.cell_len > room:
            label.truncate(room - 3)
            label.append("...")
        self._console.print(line + label)
        self._prompt = ""

    def summary(self, worker: str, start: int, end: int) -> None:
        self.say(f"{'':>5}  {worker:<9} summarised messages {start}-{end - 1}", "cyan")

    def trouble(self, worker: str, text: str) -> None:
        self.say(f"{'':>5}  {worker:<9} {text}", "red")

    def check(self, check: Check) -> None:
        word, style = _VERDICTS[check.passed]
        self._console.print(
            Text.assemble((f"  {word:<7}", style), self._text(f"{check.name}: {check.finding}"))
        )
