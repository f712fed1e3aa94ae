"""Terms, nomination and ranking together, over an index that is simulated in memory."""

import json
import unicodedata
from datetime import UTC, date, datetime

import pytest

from memstore import Entry
from memstore._search import terms
from memstore._search.dates import Period, periods_in
from memstore._search.passages import locate_passage
from memstore._search.query import Query
from memstore._search.ranking import Candidate, Corpus, neighbours, nominate, rank
from memstore._search.terms import terms_in
from support.messages import result

DAY = date(2023, 5, 8)


def said(text, *, day=DAY, speaker=None, role="user", similarity=None, is_result=False):
    message = {"role": role, "content": [result("c1", text)] if is_result else text}
    when = datetime(day.year, day.month, day.day, tzinfo=UTC)
    return lambda seq: Candidate(
        "s", Entry(seq=seq, at=seq, agent=None, message=message, when=when, speaker=speaker), text, similarity
    )


def search(text, *messages, step=10, count=50):
    """The places of the hits. With the usual `step`, the messages are too far apart to be neighbours."""
    candidates = [(said(m) if isinstance(m, str) else m)(step * place) for place, m in enumerate(messages)]
    query = Query(text)
    filed = [terms_in(each.text, each.entry.when.date(), each.entry.speaker) for each in candidates]
    postings = {t: {n: has[t] for n, has in enumerate(filed) if t in has} for t in query.terms}
    corpus = Corpus(len(messages) + 100, {term: len(some) for term, some in postings.items()})
    read = set(nominate(query, corpus, postings, count))
    read |= {n for n, each in enumerate(candidates) if step == 1 or each.similarity is not None}
    ranked = rank(query, corpus, [candidates[number] for number in read])
    assert all(hit.score > 0 for hit in ranked)
    assert [hit.score for hit in ranked] == sorted((hit.score for hit in ranked), reverse=True)
    return [hit.candidate.entry.seq // step for hit in ranked]


SAME_WORD = [
    (unicodedata.normalize("NFD", "보고서 초안"), "보고서"),
    ("注文番号はＡＢ１２３４です", "AB1234"),
    ("ﾃﾞｰﾀを送る", "データ"),
    ("Die Straße ist gesperrt", "Strasse"),
    ("Το κλειδί είναι εδώ", "ΚΛΕΙΔΙ"),
    ("Οι δρόμοι είναι εδώ", "δρόμος"),
    ("هذا مِفْتَاح البيت", "مفتاح"),
    ("أين المفتاح", "مفتاح"),
    ("שָׁלוֹם לכולם", "שלום"),
    ("मेरी किताबें यहाँ हैं", "किताब"),
    ("ฉันชอบกินข้าวผัด", "ข้าว"),
    ("KIRMIZI araba", "kırmızı"),
    ("the of\ufb01ce is co\u00adlocated", "office"),
    ("We tried twice.", "try"),
    ("We try twice.", "tried"),
    ("She is running.", "runs"),
    ("ЁЛКИ уже привезли.", "елка"),
    ("Это красный дом.", "красная"),
    ("Wir haben die Häuser und den Garten gesehen", "Haus"),
    ("Ayer hablamos con el jefe de la tienda", "hablar"),
    ("Nous avons mangé dans le jardin", "manger"),
    (json.dumps({"город": "Казань"}), "в Казани"),
    (json.dumps("first\nwombat"), "wombat"),
    (r"C:\temp", "temp"),
    ("Edit /srv/src/app/main.py now.", "app/main.py"),
    ("sum " + "9f" * 64, "9f" * 64),
    ("家里那只猫很胖。", "猫"),
]


@pytest.mark.parametrize(("written", "query"), SAME_WORD)
def test_a_word_is_found_however_it_is_typed(written, query):
    assert search(query, written, "Nothing to see.") == [0]


@pytest.mark.parametrize(("written", "query"), SAME_WORD)
def test_its_passage_is_found_where_folding_changes_the_length(written, query):
    filler = unicodedata.normalize("NFD", "é ß ﬃ 한 \\u0416 ") * 2000
    assert written in locate_passage(f"{filler}{written} {filler}", query, 400).text


@pytest.mark.parametrize(
    ("written", "query"),
    [
        ("Order ORD-2024-117 is late.", "ORD-2024-118"),
        ("Order ORD-117-2024 is late.", "ORD-2024-117"),
        ("It runs on 110.0.0.12 and 10.0.0.123", "10.0.0.12"),
        ("Booking ZFA04 stands.", "ZFA04Y"),
        ("She is in pain.", "painting"),
        ("A category.", "cat"),
        ("It may rain.", "?!"),
    ],
)
def test_what_only_looks_alike_is_no_hit(written, query):
    assert search(query, written) == search(query, written, "Next.", step=1) == []


def test_terms_are_short_and_can_be_encoded():
    found = terms_in("x" * 500 + " \ud800abc " + "a1-" * 200 + "я" * 70, DAY, "N" * 300)
    assert "abc" in found
    assert all(0 < len(term.encode()) <= 64 for term in found)


def test_terms_are_strong_where_a_message_is_about_them():
    assert terms_in("The ferry is late.", DAY)["late"]
    long = terms_in("late " + "ferry and so on " * 100, DAY)
    assert (long["late"], long["ferri"]) == (False, True)


def test_the_terms_of_one_message_are_bounded(monkeypatch):
    monkeypatch.setattr(terms, "MOST_TERMS", 1000)
    assert 1000 <= len(terms_in(" ".join(f"w{n}" for n in range(50_000)), DAY)) < 10_000


def test_a_long_query_looks_up_few_terms_and_keeps_its_end_and_identifiers():
    query = Query(" ".join(f"w{n}x" for n in range(600)).replace("w300x", "ORD-2024-117") + " ferry")
    assert len(query.terms) <= 200
    assert {"ferry", "ord-2024-117"} <= {word.text for word in query.words}
    assert "ferri" in query.terms


@pytest.mark.parametrize("unit", ["a", "zanzi ", "я ", "猫", "\\n", "\\u04", "1-", "\u0301", "\u0f71\u0f74"])
def test_a_word_is_found_after_a_huge_repetition(unit):
    assert search("zanzibar", unit * 100_000 + " zanzibar") == [0]


def test_the_newer_wins_a_tie():
    assert search("ferry", *["The ferry."] * 3) == [2, 1, 0]
    assert search("ferry", *["The ferry."] * 3, count=2) == [2, 1]


def test_the_named_speaker_is_nominated_and_ranked_first():
    messages = said("A ferry.", speaker="Ada Li"), said("A ferry, Ada.", speaker="Bo"), said("A ferry.")
    assert search("Which ferry did Ada take?", *messages)[0] == 0
    assert search("Which ferry did Ada take?", messages[0], messages[2], count=1) == [0]


def test_a_name_alone_finds_where_it_is_written():
    messages = said("Call Ada.", speaker="Bo"), said("Hello.", speaker="Ada")
    assert search("Ada", *messages, step=1)[0] == 0


def test_i_means_the_user_unless_the_query_asks_what_was_answered():
    messages = said("The blue ferry."), said("The blue ferry.", role="assistant")
    assert search("Which ferry did I take?", *messages) == [0, 1]
    assert search("Which ferry did you suggest for my trip?", *messages) == [1, 0]


def test_the_i_of_another_language_is_nobody():
    messages = said("Ecco i libri."), said("Ecco i libri.", role="assistant")
    assert search("dove sono i libri", *messages) == [1, 0]


def test_a_tools_result_is_not_behind_plain_speech():
    assert search("ferry", said("The ferry.", is_result=True), "The ferry.") == [0, 1]


@pytest.mark.parametrize("when", ["on 8 May 2023", "on May 8th", "in May", "on 2023-05-08", "8.5.2023"])
def test_a_date_finds_what_was_said_then(when):
    messages = said("A ferry."), said("A ferry.", day=date(2023, 7, 8))
    assert search(f"Which ferry {when}?", *messages) == [0, 1]
    assert search(f"What happened {when}?", *messages) == [0]


@pytest.mark.parametrize("text", ["may i march", "31 february", "2023-13-01", "ord-2024-01-02", "0000-01-01"])
def test_what_is_no_date(text):
    assert periods_in(text) == []


def test_a_leap_day_can_be_compared_with_any_year():
    assert periods_in("feb 29") == [Period(None, 2, 29)]
    assert Period(None, 2, 29).days_until(date(2023, 3, 3)) == 2


def test_an_exact_identifier_beats_every_prior():
    chatty = said("Yesterday I paid my order, and the refund is late.", speaker="Ada", similarity=4.0)
    exact = said("x " * 2000 + "ZFA04Y", is_result=True, similarity=-1.0)
    assert search("Ada order refund late ZFA04Y", exact, chatty)[0] == 0


def test_an_answer_is_found_by_its_question():
    assert search("island", "Which island?", "Zanzibar, last spring.", "Nice.", step=1)[:2] == [0, 1]


def test_vectors_find_what_shares_no_word_beside_messages_that_have_none():
    messages = said("A boat.", similarity=3.0), said("A tax.", similarity=-1.0), said("A ferry.")
    assert search("ferry", *messages) == [2, 0]


def test_a_search_reads_few_rows():
    assert sum(1 + len(neighbours(place, 50)) for place in range(50)) <= 100
