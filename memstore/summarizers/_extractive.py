"""Summaries made of the conversation's own sentences, with no model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memstore._messages.blocks import blocks_of
from memstore._messages.text import block_text
from memstore._messages.tokens import estimate_text
from memstore._sessions.labels import author, day
from memstore._values import Entry
from memstore.summarizers._protocol import SECTIONS, SummaryReply, SummaryRequest

GOAL, INSTRUCTIONS, FACTS, DECISIONS, TASKS = SECTIONS
_WEIGHTS = {GOAL: 100, INSTRUCTIONS: 8, DECISIONS: 3, TASKS: 2, FACTS: 0}


def _cue(words: str, unspaced: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b|{unspaced}", re.IGNORECASE)


_INSTRUCTION = _cue(
    r"always|never|must|only use|from now on|make sure|i prefer|(?:do not|don['’]t) want"
    r"|(?:^|(?<=please )|(?<=and )|(?<=but )|(?<=[,:;] ))(?:remember|do not|don['’]t)"
    r"|всегда|никогда|обязательно|нельзя|запомни\w*|предпочита\w+",
    "务必|必须|不要|永远|总是|记住",
)
_DECISION = _cue(
    r"decided|agreed|chose|chosen|confirmed|booked|cancell?ed|approved|let's|go with|will use"
    r"|реши\w+|выбра\w+|договорились|подтвер\w+",
    "决定|同意|选择|确认",
)
_TASK = _cue(
    r"todo|still|pending|remains?|next step|need to|follow up|осталось|нужно|надо", "还需|待办|下一步"
)
_RELATIVE_DATE = _cue(
    r"today|tonight|tomorrow|yesterday|ago|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:last|next|this) (?:night|morning|afternoon|evening|week(?:end)?|month|year)"
    r"|(?:last|next|this) (?:spring|summer|autumn|fall|winter)"
    r"|in \w{1,9} (?:day|week|month|year)s?"
    r"|сегодня|(?:после)?завтра|(?:поза)?вчера|назад|(?:прошл|следующ|эт)\w{1,3} (?:недел|месяц|год)\w*"
    r"|через (?:\w{1,9} )?(?:день|дн[яе]|недел|месяц|год|лет)\w*",
    "[今明昨后前]天|[上下本这]个?(?:周|星期|月)|[今明去]年",
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n\s*")
_BULLET = re.compile(r"^(?:[-*•]|#+) ")
_CONTENT = re.compile(r"[^\W\d]|\d{3}")  # Not the number of an item in a list, or a rule.
_SPECIFIC = re.compile(r"\b[^\W\d_]*+[\d_]\w*|(?<=[\w,] )[A-ZА-Я]\w+")
_LONGEST = 240
_SHORTEST_GOAL = 19  # Bytes, which puts alphabets and Chinese on a par. A greeting is shorter.
_NOTHING = "(Nothing was kept.)"


class _Line(NamedTuple):
    section: str
    text: str
    bonus: float = 0

    @property
    def sentence(self) -> str:
        return self.text.partition(": ")[2]


class ExtractiveSummarizer:
    """Keeps the sentences that look most worth keeping: rules, decisions, and those with names and
    numbers. It is free and instant, and understands nothing. Its cue words are English, Russian
    and Chinese; in other languages it goes by names and numbers alone."""

    def __call__(self, request: SummaryRequest) -> SummaryReply:
        lines = list(_earlier_lines(request.previous))
        wants_goal = not request.previous  # Later, the first sentence is just the next thing said.
        for entry in request.entries:
            for line in _new_lines(entry):
                if wants_goal and line.bonus > 0 and len(line.sentence.encode()) >= _SHORTEST_GOAL:
                    line, wants_goal = line._replace(section=GOAL), False
                lines.append(line)
        lines = list({line.text: line for line in reversed(lines)}.values())[::-1]

        def worth(index: int) -> float:
            section, text, bonus = lines[index]
            specifics = min(4, len(set(_SPECIFIC.findall(lines[index].sentence))))
            return _WEIGHTS[section] + bonus + specifics + 2 * index / len(lines) - len(text) / _LONGEST

        room, chosen, sections = request.max_tokens, [], set()
        for index in sorted(range(len(lines)), key=worth, reverse=True):
            section, text, _ = lines[index]
            cost = estimate_text(f"\n- {text}\n" if section in sections else f"\n## {section}\n- {text}\n")
            if cost <= room:
                room -= cost
                chosen.append(index)
                sections.add(section)
        parts = [
            "\n".join(
                [
                    f"## {section}",
                    *(f"- {lines[i].text}" for i in sorted(chosen) if lines[i].section == section),
                ]
            )
            for section in SECTIONS
            if section in sections
        ]
        return SummaryReply("\n".join(parts) or _NOTHING, model="extractive")


def _earlier_lines(previous: str) -> Iterator[_Line]:
    section = FACTS
    for line in previous.splitlines():
        if line.startswith("## "):
            section = line[3:] if line[3:] in SECTIONS else FACTS
        elif line != _NOTHING and (text := line.removeprefix("- ").strip()):
            yield _Line(section, text, 1)


def _new_lines(entry: Entry) -> Iterator[_Line]:
    role = entry.message["role"]
    from_user = role == "user" and not entry.mail
    speaker, today = author(entry), day(entry)
    for block in blocks_of(entry.message) if role != "system" else ():
        text = block_text(block)
        if block.get("type") != "text":
            if " " in text:  # More than a bare label.
                yield _Line(FACTS, "tool: " + _one_line(text), -2)
            continue
        for sentence in filter(_CONTENT.search, map(_one_line, _SENTENCE_END.split(text))):
            section = FACTS
            if from_user and _INSTRUCTION.search(sentence):
                section = INSTRUCTIONS
            elif _DECISION.search(sentence) and not sentence.endswith("?"):
                section = DECISIONS
            elif _TASK.search(sentence):
                section = TASKS
            label = f"{speaker} ({today})" if today and _RELATIVE_DATE.search(sentence) else speaker
            yield _Line(section, f"{label}: {sentence}", 1.5 if from_user else 0)


def _one_line(text: str) -> str:
    line = _BULLET.sub("", " ".join(text[: 4 * _LONGEST].split()))
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "..."
