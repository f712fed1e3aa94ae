"""rewind, fork, redact and delete."""

import pytest

from memstore import Conflict, InvalidArgument, Policy, SessionNotFound
from support.messages import assert_tiled, assistant, call, chat, dump, result, stored, user
from support.turns import age_holds, keys_holding, lose_every_first_reply, proxy, said, session_keys  # noqa: F401

SECRET = "4111-2222-3333"
POLICY = Policy(keep_recent=2)


def quoting(request):
    """A summariser that repeats the first words of every message."""
    return " ".join([request.previous, *(str(message["content"])[:20] for message in request.messages)])


@pytest.fixture
def summarised(store):
    """Sixteen messages, with checkpoints that end at 6 and 14. Message 8 holds the secret."""
    session = store.session("s", policy=POLICY)
    session.append(*chat(4))
    session.compact(quoting)
    session.append(SECRET, assistant("Noted."), *chat(3, start=5))
    session.compact(quoting)
    assert [summary.end for summary in session.summaries()] == [6, 14]
    return session


def test_rewind_hides_messages_from_every_reader_and_keeps_them(session, make_store):
    session.append("q0", assistant("a0"), "marmalade", assistant("a1"))
    other = make_store().session("s")
    assert other.search("marmalade") and other.context().last_seq == 3
    assert session.rewind(2) == 2
    assert (said(other), other.search("marmalade"), other.context().last_seq) == (["q0", "a0"], [], 1)
    assert session.append("q2", after=1) == 4
    assert other.context().messages == [user("q0"), assistant("a0"), user("q2")]
    assert [entry.seq for entry in session.history(retracted=True) if entry.retracted] == [2, 3]
    assert [session.rewind(seq) for seq in (5, 1, 1, 0)] == [0, 2, 0, 1]
    assert (said(session), session.status().tokens) == ([], 0)


@pytest.mark.parametrize("seq, ends", [(14, [6, 14]), (13, [6]), (6, [6]), (5, [])])
def test_rewind_retires_the_checkpoints_that_cover_it(summarised, seq, ends):
    summarised.rewind(seq)
    assert [summary.end for summary in summarised.summaries()] == ends
    summarised.append(*chat(4, start=20))
    assert summarised.compact(quoting)
    assert_tiled(summarised.summaries())
    assert (SECRET in dump(summarised.context())) == (seq > 8)


def test_rewinding_a_reply_has_its_key_answered_again(session):
    with session.turn("q", key="r") as turn:
        turn.append(assistant("poor"))
    session.rewind(1)
    with session.turn("q", key="r") as turn:
        assert (turn.reply, said(session)) == (None, ["q"])


def test_a_seq_that_is_not_there_is_refused(session, db):
    for operation in (session.rewind, session.redact, session.fork):
        with pytest.raises(SessionNotFound):
            operation(0)
    assert db.keys() == []
    session.append("q")
    for operation in (session.rewind, session.redact, session.fork):
        for seq in (2, -1, "0", True):
            with pytest.raises(InvalidArgument):
                operation(seq)
    with pytest.raises(InvalidArgument, match="none is 1"):
        session.redact(1)
    assert said(session) == ["q"]


def test_a_fork_is_a_separate_copy(summarised, store):
    summarised.pin("rule", "Be brief.")
    summarised.remind("Check the order.")
    summarised.rewind(15)
    fork = summarised.fork()
    assert list(fork.history(retracted=True)) == list(summarised.history(retracted=True))
    assert dump(fork.context()) == dump(summarised.context())
    assert (fork.status().tokens, fork.status().policy) == (summarised.status().tokens, POLICY)
    fork.append(assistant("only in the fork"), after=14)
    assert "only in the fork" not in said(summarised)
    summarised.delete()
    assert [found.id for found in store.sessions()] == [fork.id] and len(said(fork)) == 16


@pytest.mark.parametrize("at, ends", [(14, [6, 14]), (8, [6]), (5, []), (0, [])])
def test_a_fork_keeps_the_checkpoints_that_end_by_at(summarised, at, ends):
    fork = summarised.fork(at, id="f")
    assert (fork.id, stored(fork)) == ("f", stored(summarised)[:at])
    assert [summary.end for summary in fork.summaries()] == ends
    assert fork.append(*chat(4, start=20)) == at + 7
    assert fork.compact(quoting)
    assert_tiled(fork.summaries())
    assert (SECRET in dump(fork.context())) == (at > 8)


def test_a_fork_does_not_overwrite(session, store, db):
    session.append("source")
    store.session("taken").append("target")
    with pytest.raises(Conflict, match="already exists"):
        session.fork(id="taken")
    assert said(store.session("taken")) == ["target"] and not db.keys("*staging*")


@pytest.mark.parametrize("operation", ["redact", "rewind"])
def test_a_long_fork_appears_whole_and_misses_no_undo(make_store, sync_store, proxy, db, operation):  # noqa: F811
    source = sync_store.session("s")
    source.append(SECRET, *(f"m{number}" for number in range(3000)))
    visible = []

    def watch(request):
        if b'"offset":' in request:  # A batch on its way to the staging list.
            visible.append(db.exists("memstore:{f}:state"))
            if len(visible) == 3:
                getattr(source, operation)(0)

    proxy.lose = watch
    fork = make_store(proxy.url).session("s").fork(id="f")
    assert len(visible) > 3 and not any(visible)
    assert said(fork) == said(source) and SECRET not in said(fork)
    assert not db.keys("*staging*")


def test_redact_erases_the_message_and_the_checkpoints_after_it(summarised, make_store, db):
    other = make_store().session("s")
    assert other.search(SECRET) and SECRET in dump(other.context())
    assert len(keys_holding(db, SECRET)) == 2
    for _ in range(2):
        summarised.redact(8)
    assert keys_holding(db, SECRET) == []
    assert not other.search(SECRET) and SECRET not in dump(other.context())
    assert [summary.end for summary in other.summaries()] == [6]
    assert [(e.seq, e.message) for e in other.history() if e.redacted] == [(8, user("[redacted]"))]


def test_redact_voids_a_summary_in_flight(sync_store, db):
    session = sync_store.session("s", policy=POLICY)
    session.append(SECRET, assistant("Noted."), *chat(3))

    def overtaken(request):
        session.redact(0)
        return quoting(request)

    session.compact(overtaken)
    assert keys_holding(db, SECRET) == []


@pytest.mark.parametrize("seq", [1, 2])
def test_a_redacted_call_or_result_keeps_its_partner(session, seq):
    session.append("q", assistant(call("c", card="in the call")), user(result("c", "in the result")))
    session.redact(seq)
    context = session.context()
    assert ["in the call" in dump(context), "in the result" in dump(context)] == [seq == 2, seq == 1]
    assert context.repairs == []


def test_a_retracted_prompt_with_a_key_can_be_redacted(session, db):
    with session.turn(SECRET, key="r") as turn:
        turn.rollback()
    session.redact(0)
    assert (keys_holding(db, SECRET), said(session)) == ([], [])


@pytest.fixture
def team(make_store, db):
    """A broadcast of the secret, amid other mail: logged twice, waiting, held and dead."""
    store = make_store(mail_tries=1)
    boxes = {name: store.session("s", agent=name).mailbox for name in ("a", "b", "waits", "holds", "fails")}
    for box in boxes.values():
        box.receive()
    lead = store.session("s", agent="lead").mailbox
    for body in ("before", SECRET, "after"):
        lead.broadcast(body, key=str(len(body)))
    boxes["holds"].receive(limit=2)
    boxes["fails"].receive()
    age_holds(db, "fails")
    boxes["fails"].receive()
    boxes["a"].deliver()
    boxes["b"].deliver()
    holders = [key.partition("}:")[2] for key in keys_holding(db, SECRET)]
    assert holders == ["dead", "mail:holds", "mail:waits", "messages"]
    return boxes


def test_redact_erases_every_copy_of_a_broadcast_and_no_other_mail(team, session, db):
    session.redact(1)
    assert keys_holding(db, SECRET) == []
    assert said(session) == ["before", "[redacted]", "after"] * 2
    assert [mail.body for mail in team["a"].dead_letters()] == ["before", "after"]
    assert [mail.body for mail in team["waits"].receive()] == ["before", "after"]
    assert [mail.body for mail in team["holds"].receive()] == ["after"]
    held = db.xpending_range("memstore:{s}:mail:holds", "memstore", "-", "+", 9)
    assert [entry["times_delivered"] for entry in held] == [1, 1]


def test_redact_erases_the_bytes_that_delivery_left_in_a_mailbox(store, db):
    lead, agent = store.session("s", agent="lead"), store.session("s", agent="a")
    old = lead.mailbox.send("a", "old")
    lead.mailbox.send("a", SECRET)
    agent.mailbox.receive(after=old)
    agent.mailbox.deliver(after=old)
    assert "memstore:{s}:mail:a" in keys_holding(db, SECRET)
    agent.redact(0)
    assert keys_holding(db, SECRET) == []
    assert [(mail.body, mail.tries) for mail in agent.mailbox.receive()] == [("old", 1)]


def test_delete_leaves_no_key_even_with_a_turn_open(team, session, db):
    team["a"].broadcast(SECRET, kind="shutdown")
    session.pin("card", SECRET)
    session.remind(SECRET)
    with session.turn(SECRET, key="r"):
        assert session.delete()
    assert db.keys() == []


def test_every_undo_survives_a_lost_reply(make_store, proxy, db):  # noqa: F811
    session = make_store(proxy.url).session("s", agent="a")
    session.append("q0", assistant("a0"), "q1")
    session.mailbox.send("a", SECRET)
    session.mailbox.deliver()
    lose_every_first_reply(proxy)
    session.redact(3)
    assert session.rewind(2) == 2
    assert said(session.fork(id="f")) == ["q0", "a0"]
    assert db.hget("memstore:{s}:state", "retracted") == "2" and keys_holding(db, SECRET) == []
    assert session.delete() and session_keys(db) == set()
    assert proxy.lost >= 10
