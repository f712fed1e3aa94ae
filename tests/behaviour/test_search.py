import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from memstore import InvalidArgument
from memstore._search import index, ranking
from memstore._search.passages import locate_passage
from memstore.testing import fake_store
from support.bridge import blocking_facade
from support.messages import FILLER, assistant, call, chat, result, text, thinking, user

SECRET = "The vault code is zanzibar."


def seqs(session, query, limit=10):
    return [hit.seq for hit in session.search(query, limit)]


def apart(session, *messages):
    """Append each message too far from the others to lend to them, and give their seqs."""
    return [session.append(*chat(5), message) for message in messages]


def test_a_summarised_message_is_found_word_for_word(session):
    session.append(*chat(3), SECRET, *chat(20))
    assert session.compact("extractive").summaries[-1].end > 6
    hits = session.search("what is the code of the vault?", limit=3)
    assert (hits[0].seq, hits[0].text) == (6, SECRET)
    assert hits[0].score > hits[1].score >= hits[2].score > 0
    assert len(hits) == 3


def test_no_match_and_no_session_give_no_hits(session, db):
    assert session.search("crates") == []
    assert db.keys() == []
    session.append(*chat(2))
    assert [session.search(query) for query in ("zanzibar", "", " \n", "?!")] == [[]] * 4


@pytest.mark.parametrize(("query", "limit"), [(None, 1), (b"x", 1), ("x", 0), ("x", "3")])
def test_bad_arguments_are_named(session, query, limit):
    with pytest.raises(InvalidArgument, match="limit" if query == "x" else "query"):
        session.search(query, limit)


@pytest.mark.parametrize(
    ("query", "wanted", "decoy"),
    [
        ("painting", "She painted two sunsets.", "She is in pain."),
        ("Nina's dogs", "Nina has a dog.", "It's the dogs' dinner."),
        ("cafe", "Meet at the Café.", "Meet at the cafeteria."),
        ("istanbul", "We flew to İstanbul.", "We flew to Izmir."),
        ("красная машина", "Мы говорили о красных машинах.", "Мы говорили о краске."),
        ("елка", "ЁЛКИ уже привезли.", "Ели уже привезли."),
        ("北京", "我下周要去北京出差。", "京都在东京的西北。"),
        ("我的猫叫什么", "家里那只猫很胖。", "今天天气很好。"),
        ("订单A-1042", "请查询订单A-1042的状态", "请查询订单A-1043的状态"),
        ("会議", "明日の会議は十時です。", "議会は休みです。"),
        ("ORD-2024-117", "Order ORD-2024-117 is late.", "Order ORD-117-2024 is late."),
        ("ZFA04Y", "Booking zfa04y stands.", "Booking ZFA04 stands."),
        ("src/app/main.py", "Edit src/app/main.py now.", "Edit app/src/main.py now."),
        ("mia_li_3668?", "I am mia_li_3668.", "I am Mia Li, at 3668."),
        ("ann@example.org", "Write to ann@example.org.", "Write to Ann at example dot org."),
        ("10.0.0.12", "It runs on 10.0.0.12 now.", "It runs on 10.0.12.0 now."),
        ('{"ids":["QX1","QX2"]}', "QX2 is gone.", "QX3 is gone."),
        ("blue-falcon", "The name is blue-falcon.", "The falcon is blue."),
        ("Acme", "Acme™ rocks.", "Acne hurts."),
        ("4417", "Ticket №4417 is open.", "Ticket №4418 is open."),
        ("Smith", "See Smith¹² for it.", "See Smyth for it."),
        ("50m2 H2O", "It has 50m² of H₂O.", "It has 50m of H2O."),
        ("Lodz", "I flew to Łódź.", "I flew to Lviv."),
        ("Soren", "Søren called.", "Sven called."),
        ("duc", "Tôi đi Đức.", "Tôi đi Úc."),
        ("oeuf aeble", "Æble, œuf.", "Oeuf."),
        ("\u0643\u064a\u0641", "\u06a9\u06cc\u0641", "\u0643\u0641"),
        ("3456", "رقم ٣٤٥٦", "رقم ٣٤٥٧"),
        ("小猫", "我的猫很可爱", "我的狗很可爱"),
        ("那猫呢", "我的猫很可爱", "我的狗很可爱"),
        ("🐕", "I like 🐕.", "I like 🐈."),
        ("the who", "They played The Who.", "They played the Doors."),
    ],
)
def test_the_right_message_is_first(sync_store, query, wanted, decoy):
    session = sync_store.session()
    seq, _ = apart(session, wanted, decoy)  # A tie would go to the newer.
    assert seqs(session, query)[0] == seq


def test_an_identifier_does_not_match_by_its_parts(session):
    session.append("Order ORD-2024-117 is late.")
    assert session.search("ORD-2024-118") == []


def test_the_recall_tool_s_answer_that_nothing_matches_is_no_hit(session):
    session.append("Go.", assistant(call("c1", "recall", query="wombat")))
    session.append(user(result("c1", blocking_facade(session.recall_tool().call({"query": "wombat"})))))
    assert session.search("history matches") == []


def test_calls_and_results_are_searched_but_not_thinking(session):
    session.append(
        user("Go."),
        assistant(thinking(words="quokka"), call("c1", "write_file", body="first\nwombat", path=r"C:\temp")),
        user(result("c1", json.dumps({"город": "Казань"}))),
    )
    assert [seqs(session, query)[0] for query in ("write_file", "wombat", "temp", "в Казани")] == [1, 1, 1, 2]
    assert session.search("quokka") == []


@pytest.mark.parametrize(
    "query",
    [
        '"',
        'zanz"ibar',
        "zanz*",
        "text:",
        "^",
        "NEAR(x y)",
        "x AND",
        "NOT x",
        "(",
        "-x",
        "{text}:",
        "'; --",
        "\0",
        "\ud800",
    ],
)
def test_the_engines_syntax_is_only_text(sync_store, query):
    session = sync_store.session()
    [seq] = apart(session, "zanzibar")
    assert seq not in seqs(session, query)
    assert seqs(session, f"zanzibar {query}")[0] == seq


def test_not_does_not_exclude(session):
    [seq] = apart(session, "apples, pears")
    assert seqs(session, "apples NOT pears")[0] == seq


def test_a_long_prompt_is_searched_by_its_rare_words_and_its_end(session):
    words = [f"w{number}x" for number in range(300)]
    session.append(*[" ".join(words)] * 2)
    [seq] = apart(session, "zanzibar")
    assert seq in seqs(session, " ".join(words) * 20 + " zanzibar", 50)


def test_a_hit_lends_to_its_neighbours(session):
    asked = session.append(*chat(5), "Which island did you visit?")
    session.append(assistant("Zanzibar, last spring."), *chat(5))
    found = seqs(session, "island", 50)
    assert found[:2] == [asked, asked + 1]
    assert sorted(found) == list(range(asked - 4, asked + 5))


def test_a_neighbour_with_the_other_word_counts_for_more_than_one_with_the_same(session):
    paired = session.append(*chat(5), "an island", "a ferry")
    session.append(*chat(5), "an island", "an island", "an island", *chat(5), "a ferry", "a ferry", "a ferry")
    assert set(seqs(session, "island ferry", 2)) == {paired - 1, paired}


def test_old_messages_are_found_among_thousands_with_common_words(sync_store):
    session = sync_store.session()
    both, rare, _ = apart(session, "red lorry", "zanzibar lorry", "zanzibar van")
    session.append(*["red car", "blue lorry", "green bus", "pink cab", "grey tram"] * 1100)
    assert seqs(session, "red lorry")[0] == both
    assert seqs(session, "zanzibar lorry")[0] == rare
    assert {hit.text for hit in session.search("bus")} == {"green bus"}


def test_a_hit_in_a_long_message_is_the_part_that_matches(session):
    session.append(f"{FILLER * 400}{SECRET} {FILLER * 400}")
    [hit] = session.search("crates vault codes")
    assert SECRET in hit.text
    assert len(hit.text) < 2100


def test_a_passage_holds_the_match_wherever_it_is():
    for place in range(0, 700, 7):
        passage = locate_passage("İ" * place + " ORD-2024-117 " + "x" * (700 - place), "ord-2024-117", 100)
        assert "ORD-2024-117" in passage.text


@pytest.mark.parametrize("unit", ["a", "a ", "я", "я ", "猫", "\\n", "\\u04", "1-"])
def test_huge_repetitive_text_is_searched(sync_store, unit):
    """At this size, quadratic time would run into the suite's timeout."""
    session = sync_store.session()
    session.append(unit * 500_000 + " zanzibar")
    assert seqs(session, unit * 3000 + " zanzibar") == [0]
    assert "zanzibar" in session.search("zanzibar")[0].text


def test_threads_search_while_others_append(session):
    def append_and_find(number):
        seq = session.append(f"parcel P{number}X")
        return seqs(session, f"P{number}X")[0] == seq

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(append_and_find, range(60)))


UNDO = {
    "redact": "session.redact(10)",
    "rewind": "session.rewind(10)",
    "delete": "session.delete()",
    "delete and write again": "session.delete(); session.append(*chat(20))",
}


@pytest.mark.parametrize("undo", UNDO)
def test_what_another_process_undid_is_never_found(session, processes, undo):
    session.append(*chat(5), SECRET, *chat(5))
    assert seqs(session, "zanzibar")[0] == 10
    processes.agent(f"session = store.session('s'); {UNDO[undo]}").finish()
    assert session.search("zanzibar") == []  # Nor do its neighbours show where it was.
    assert not any("zanzibar" in hit.text or "redacted" in hit.text for hit in session.search("crates", 50))


def test_a_rolled_back_turn_is_never_found(make_store):
    session, other = make_store().session("s"), make_store().session("s")
    with session.turn(SECRET) as turn:
        theirs = other.append("The harbour is closed.")
        turn.append(assistant("Zanzibar it is."))
        assert len(session.search("zanzibar")) == len(other.search("zanzibar")) == 3
        turn.rollback()
    for reader in (session, other, make_store().session("s")):
        assert reader.search("zanzibar") == []
        assert seqs(reader, "harbour") == [theirs]


@pytest.mark.parametrize("undo", ["redact", "rewind"])
def test_what_is_undone_during_a_search_is_not_returned(sync_store, monkeypatch, undo):
    session, nominate = sync_store.session(), ranking.nominate
    session.append(SECRET)

    def nominate_then_undo(*arguments):
        nominees = nominate(*arguments)
        assert nominees
        getattr(session, undo)(0)
        return nominees

    monkeypatch.setattr(ranking, "nominate", nominate_then_undo)
    assert session.search("zanzibar") == []


def test_a_session_deleted_while_it_is_indexed_has_no_hits(sync_store, monkeypatch):
    session = sync_store.session()
    session.append(*chat(300))
    monkeypatch.setattr(index, "_add_page", lambda *_: session.delete())
    assert session.search("crates") == []


def test_a_tail_rewritten_by_a_failover_is_indexed_again(session, db):
    session.append("The harbour is closed.")
    saved = {key: db.dump(key) for key in db.keys()}  # noqa: SIM118
    session.append(SECRET)
    assert seqs(session, "zanzibar")[0] == 1
    db.flushall()
    for key, value in saved.items():
        db.restore(key, 0, value)
    session.append(user(text("The ferry is late.")))
    assert session.search("zanzibar") == []
    assert seqs(session, "ferry")[0] == 1


def test_a_fake_store_searches_and_recalls():
    session = fake_store(context_tokens=1000).session()
    session.append(*chat(3), SECRET, *chat(30), "What is the vault's code?")
    assert 6 in seqs(session, "zanzibar")
    assert SECRET in str(session.context(recall="vault").messages)
    session.redact(6)
    assert session.search("zanzibar") == []
