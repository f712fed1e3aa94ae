"""The smallest way in: one conversation that summarises itself as it goes."""

from memstore._checks import check_count
from memstore._clients.base import settings_from
from memstore._clients.blocking import MemStore
from memstore._compaction.job import compact
from memstore._context.fit.layout import ACKNOWLEDGEMENT, SUMMARY_INTRO
from memstore._messages.blocks import Message
from memstore._messages.text import quoted, text_of
from memstore._policy import Policy
from memstore._sessions.log import read_summary
from memstore._types import Blocks, Role
from memstore.summarizers import Summarizer
from memstore.summarizers._resolve import resolve_summarizer


class ConversationMemory:
    """Add messages, and get back a list that stays small. It needs no worker: `add` compacts inline.

    `store` defaults to `MEMSTORE_REDIS_URL`, or else the local server, which is started if need be.
    Give `session_id` to carry on an earlier conversation. `summarizer` is as for `Session.compact`.
    """

    def __init__(
        self,
        token_threshold: int = 6000,
        keep_recent: int = 6,
        *,
        summarizer: str | Summarizer | None = None,
        store: MemStore | None = None,
        session_id: str | None = None,
    ) -> None:
        settings = store._backend.settings if store else settings_from({})
        policy = Policy(
            context_tokens=max(Policy.context_tokens, 2 * check_count("token_threshold", token_threshold, 1)),
            compact_at_tokens=token_threshold,
            keep_recent=keep_recent,
            ttl=settings.default_policy().ttl,
            cooldown=0,
            fail_cooldown=0,  # The next add() is the retry.
            max_retries=0,
        )
        self._summarizer = resolve_summarizer(summarizer, settings)
        store = store or (MemStore() if settings.redis_url else MemStore.local())
        self.session = store.session(session_id, policy=policy)
        """The session underneath, for its history, search and the rest."""

    def add(self, role: Role, content: str | Blocks) -> None:
        """Store a message, and summarise if the conversation has reached the threshold."""
        self.session.append({"role": role, "content": content})
        self.session._driver.run(compact(self.session._handle, lambda: self._summarizer))

    def get_messages(self) -> list[Message]:
        """The summary as a user message with a short acknowledgement, then the messages after it."""
        context = self.session.context(prefill=True)
        messages = context.messages
        rules = []
        if "system" in context:
            rules = [{"role": "user", "content": quoted("system", text_of({"content": context["system"]}))}]
        at = next((i for i, m in enumerate(messages[:3]) if text_of(m).startswith(SUMMARY_INTRO)), None)
        if at is None or not context._receipt.summaries:
            return [*rules, *messages]
        pins = [message for message in messages[:at] if text_of(message).startswith("<pinned ")]
        return [
            messages[at],
            {"role": "assistant", "content": ACKNOWLEDGEMENT},
            *rules,
            *pins,
            *messages[at + 1 :],
        ]

    @property
    def summary(self) -> str:
        """The current summary, or "" if there is none yet."""
        newest = self.session._driver.run(read_summary(self.session._handle))
        return newest.text if newest else ""
