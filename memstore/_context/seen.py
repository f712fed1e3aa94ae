"""From a stored row to the `Item` that one agent sees, within the policy's limits on size."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memstore._context.fit.clip import clip_result_text
from memstore._context.items import Extras, Item
from memstore._context.repair.message import HARMLESS, Cleaner
from memstore._formats.chat_request import has_extras, is_own_part
from memstore._messages.blocks import (
    Block,
    blocks_of,
    blocks_of_type,
    ends_in_thinking,
    is_blank,
    is_prompt,
    text_block,
)
from memstore._messages.models import model_name
from memstore._messages.plain import DIGEST_BYTES, seal_of
from memstore._messages.rounds import Shape, shape_of
from memstore._messages.stand_ins import NOTHING_ASIDE, Aside, with_notes, without_fields
from memstore._messages.text import quoted, text_of
from memstore._messages.tokens import estimate_block
from memstore._messages.validate import encode
from memstore._policy import Policy, result_limit
from memstore._redis.rows import Row
from memstore._sessions.labels import inert, name_in
from memstore._values import Repair

_PROMPT, _REPLY = Shape("user", True), Shape("assistant")


class Unseen(NamedTuple):
    """Live rows in a row, from `seq` on, of which an agent sees nothing."""

    seq: int
    repairs: Sequence[Repair] = ()
    """Why, unless that is as meant."""
    rows: int = 1


class Viewer:
    """Makes rows into items for one agent under one policy."""

    def __init__(self, agent: str | None, policy: Policy, native: str | None, aside: Aside) -> None:
        self.agent, self._policy, self._native, self._aside = agent, policy, native, aside
        self._most_tokens = -1 if any(aside) else min(result_limit(policy), policy.context_tokens)

    def is_plain(self, row: Row) -> bool:
        """Whether its message is sent as it is. The row then has its seal, stored or not."""
        if row.tokens > self._most_tokens or (
            row.agent != self.agent and None not in (row.agent, self.agent)
        ):
            return False
        if row.mail or row.aside or row.held or row.native or row.redacted or row.for_code:
            return False
        if row.plain is None:
            row.plain = seal_of(row.message, row.reply) or b""
        return row.plain != b""

    def plain_ones(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Up to the first that is not plain, or that needs a short user message before it."""
        most, agent = self._most_tokens, self.agent
        for row in rows:
            # A seal is stored only with a row that nothing else is odd about.
            if row.nudged or not (
                (row.plain and row.tokens <= most and row.agent == agent) or self.is_plain(row)
            ):
                return
            yield row

    def load(self, rows: Iterable[Row]) -> list[Item | Unseen]:
        return [_plain_item(row, self.agent) if self.is_plain(row) else self._mended(row) for row in rows]

    def _mended(self, row: Row) -> Item | Unseen:
        item, repairs = item_from_row(row, self.agent, self._policy, self._native, self._aside)
        return item or Unseen(row.seq, repairs)


def _plain_item(row: Row, agent: str | None) -> Item:
    item, seal = object.__new__(Item), row.plain or b""
    item.message = message = row.message
    item.role, content = message["role"], message["content"]
    item.seq, item.tokens, item.offset, item.last_prompt = (
        row.seq,
        row.tokens,
        row.total - row.tokens,
        row.prompt,
    )
    item.digest, item.size = seal[:DIGEST_BYTES], int.from_bytes(seal[DIGEST_BYTES:])
    item.as_stored = item.is_plain = True
    if row.speaker:
        item.speaker = row.speaker
    if item.role == "user":
        is_prompt = type(content) is str or content[0]["type"] == "text"
        item.shape = (
            _PROMPT if is_prompt else Shape("user", False, (), tuple([b["tool_use_id"] for b in content]))
        )
        return item
    item.shape = _REPLY
    if type(content) is not str:
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        if calls:
            item.shape = Shape("assistant", False, tuple(calls))
        if len(calls) < len(content) > 1 and any(block["type"] == "thinking" for block in content):
            item.thinks = True
    if item.thinks or row.measured or row.nudged or row.summaries is not None:
        _add_what_it_answered(item, row, agent)
    return item


def _add_what_it_answered(reply: Item, row: Row, agent: str | None) -> None:
    reply.fingerprint, reply.nudged, reply.summaries = row.fingerprint, row.nudged, row.summaries
    if row.measured and row.agent == agent:
        reply.measured = row.measured
    if reply.thinks or reply.measured:
        reply.models = models_of(row)


def item_from_row(
    row: Row, agent: str | None, policy: Policy, native: str | None, aside: Aside = NOTHING_ASIDE
) -> tuple[Item | None, list[Repair]]:
    """`seen_item`, within the policy's limits on size."""
    item, repairs = seen_item(row, agent, native, aside)
    if item:
        item = _within_limits(item, policy)
        if item.role != row.message["role"]:
            item.shape = Shape("assistant")  # Another agent's reply ends a round, and prompts nothing.
    return item, repairs


def seen_item(
    row: Row, agent: str | None, native: str | None, aside: Aside = NOTHING_ASIDE
) -> tuple[Item | None, list[Repair]]:
    """The row as `agent` sees it. Where it sees nothing, the repairs say why, unless that is as meant.

    A row of the format `native` is sent as the framework stored it, so it is not repaired for Claude.
    `aside` is what only this handle leaves out.
    """
    message, cleaner = row.message, Cleaner(row.seq)
    other = row.agent if agent is not None and row.agent not in (None, agent) else None
    if paths := [*(row.aside or ()), *aside.blocks.get((row.seq, row.id), ())]:
        message = with_notes(message, paths)
        cleaner.note("set_aside", "left out what the API refused; restore() brings it back")
    elif native and (item := _native_item(row, native, other)):
        return item, []
    if row.mail:
        if row.mail["to"] != agent:
            return None, []
        labels = {"from": row.mail["sender"], "kind": row.mail["kind"], "id": row.mail["id"]}
        message = {"role": "user", "content": quoted("mail", text_of(message), **labels)}
    elif (stop_reason := row.stop_reason) == "refusal":
        return None, [Repair(row.seq, "refusal", "left out a reply that the model broke off in refusing")]
    elif other and message["role"] == "assistant":
        if is_blank(text := text_of(message)):
            return None, []
        message = {"role": "user", "content": quoted("agent", text, name=other)}

    cleaned = cleaner.message(message)
    if cleaned and aside.fields and (bare := without_fields(cleaned, aside.fields)) != cleaned:
        cleaned = bare
        cleaner.note("set_aside", "left out a field that the API refused")
    if cleaned is None:
        return None, cleaner.repairs
    unchanged = message is row.message and not row.redacted
    name = name_in(message) if "name" in message and is_prompt(cleaned) else None
    if label := name and f"{inert(name)}:":  # A reply gets none, or the model would take to writing one.
        cleaned = cleaned | {"content": [text_block(label), *blocks_of(cleaned)]}
        cleaner.note("name", "put the speaker's name before the message, as Claude has no field for it")
    item = Item(
        cleaned,
        row.seq,
        row.tokens if unchanged and not (cleaner.repairs or row.native or row.for_code) else None,
    )
    if (row.speaker or name) and message["role"] == row.message["role"]:
        item.speaker, item.label = row.speaker or name, label
    if unchanged and has_extras(message):
        item = _with_extras(item, row)
    item.offset, item.last_prompt, item.repairs = row.total - row.tokens, row.prompt, tuple(cleaner.repairs)
    item.other_agent, item.is_mail = other, bool(row.mail)
    item.as_stored = unchanged and (not item.repairs or all(r.kind in HARMLESS for r in item.repairs))
    if item.role == "assistant":
        _add_what_it_answered(item, row, agent)
        item.unbound, item.held = cleaner.unbound, tuple(row.held or ())
        # The API joins neighbouring replies, and a fallback would then void parts of the one before.
        item.nudged |= bool(blocks_of_type(cleaned, "fallback"))
        item.paused = stop_reason == "pause_turn" or (stop_reason == "compaction" and _waits(item))
        if item.has_api_summary:
            item.answers = row.answers
    return item, []


def _with_extras(item: Item, row: Row) -> Item:
    if item.role != "user":
        return item.but(extras=Extras(row.message, 0, 0), models=models_of(row))
    blocks: list[Block] = []
    for block in blocks_of(row.message):
        detail = {"detail": block["detail"]} if "detail" in block else {}
        cleaned = [block] if is_own_part(block) else Cleaner(row.seq).blocks([block], "user")
        blocks += [each | detail for each in cleaned]
    own = list(filter(is_own_part, blocks))
    size = len(encode(own)) if own else 0
    return item.with_extras(Extras({"role": "user", "content": blocks}, sum(map(estimate_block, own)), size))


def _waits(item: Item) -> bool:
    """A summary that was asked for is signed. After one that the API made by itself, the reply goes on."""
    return item.blocks[-1]["type"] == "compaction" and not item.blocks[-1].get("signature")


def models_of(row: Row) -> tuple[str, ...]:
    named = [(row.reply or row.message).get("model"), row.model]
    if not row.plain:
        firsts = [block.get("from") for block in blocks_of_type(row.message, "fallback")]
        named += [first.get("model") for first in firsts if isinstance(first, dict)]
    return tuple([model_name(name) for name in named if isinstance(name, str)])


def _native_item(row: Row, native: str, other_agent: str | None) -> Item | None:
    role, shape = row.message["role"], shape_of(row.message)
    is_anothers = other_agent and (role == "assistant" or shape.results)
    if not row.native or row.native["format"] != native or "item" not in row.native or is_anothers:
        return None
    item = Item(Cleaner(row.seq).message(row.message) or {"role": role, "content": ""}, row.seq, row.tokens)
    item.shape, item.native, item.leads = shape, encode(row.native["item"]), ends_in_thinking(row.message)
    item.size = len(item.native)
    item.offset, item.last_prompt, item.as_stored = row.total - row.tokens, row.prompt, True
    return item


def _within_limits(stored: Item, policy: Policy) -> Item:
    item, budget = stored, policy.context_tokens
    if item.shape.results and item.tokens > (limit := result_limit(policy)):
        blocks = [
            clip_result_text(b, limit, item.seq) if b["type"] == "tool_result" else b for b in item.blocks
        ]
        item = item.revised(blocks, ("clipped", "clipped a tool result to max_result_tokens"))
    if item.tokens > budget:
        documents = item.document_tokens
        item = item.clipped(budget, keep_documents=0 < documents <= budget)
        item.lost_documents = documents if documents > budget else 0
    if item is not stored and item.shape.results and (not stored.native or stored.tokens <= budget):
        item.unclipped = stored
    return item
