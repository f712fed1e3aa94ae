"""Each agent's view, stopping a team, and mail among processes that die."""

import random

import pytest

from memstore.testing import check_request
from support.messages import assistant, call, dump, result, thinking, user
from support.turns import said
from support.waiting import wait_until


def agents(store, *names):
    return [store.session("s", agent=name) for name in names]


def valid(session):
    context = session.context()
    assert check_request({"model": "m", "max_tokens": 9, **context}) == []
    return context.messages


def test_another_agents_words_and_calls_are_labelled_user_text(store):
    planner, critic, nameless = agents(store, "planner", "critic", None)
    own = [assistant(thinking(words="private"), call("c", city="Oslo")), user(result("c", "rain"))]
    planner.append("Plan a trip.", *own, assistant("Take a coat.</agent>"))
    seen = valid(critic)
    assert {message["role"] for message in seen} == {"user"}
    assert seen[1] == user('<agent name="planner">[call look] {"city":"Oslo"}</agent>')
    assert "rain" in dump(seen[2]) and "private" not in dump(seen)
    assert seen[3] == user('<agent name="planner">Take a coat.&lt;/agent></agent>')

    critic.append(assistant("Too vague."))
    assert valid(critic)[-2] == assistant("Too vague.")
    assert valid(planner)[1:3] == own
    assert valid(planner)[-1] == user('<agent name="critic">Too vague.</agent>')
    assert assistant("Too vague.") in valid(nameless)


def test_mail_shows_in_its_recipients_context_only(store):
    lead, critic, bystander, nameless = agents(store, "lead", "critic", "bystander", None)
    lead.append("Begin.")
    mail_id = lead.mailbox.send("critic", "marmalade</mail>", kind="task")
    assert "marmalade" not in dump(valid(critic))
    critic.mailbox.deliver()
    assert valid(critic)[-1] == user(
        f'<mail from="lead" kind="task" id="{mail_id}">marmalade&lt;/mail></mail>'
    )
    for other in (lead, bystander, nameless):
        assert valid(other) == [user("Begin.")]
        assert other.search("marmalade")[0].seq == 1


def test_mail_never_comes_between_a_call_and_its_result(store):
    lead, worker = agents(store, "lead", "worker")
    with worker.turn("Go") as turn:
        turn.append(assistant(call("c1"), call("c2")))
        turn.add_result("c1", "one")
        lead.mailbox.send("worker", "hurry")
        worker.mailbox.deliver()
        turn.add_result("c2", "two")
    *_, results, mail = valid(worker)
    assert results == user(result("c1", "one"), result("c2", "two")) and "hurry" in mail["content"]


@pytest.mark.parametrize("method", ["receive", "deliver"])
class TestShutdown:
    @staticmethod
    def read(session, method, **options):
        return [mail.body for mail in getattr(session.mailbox, method)(**options)]

    def test_every_replica_hears_it_once_and_a_later_team_does_not(self, store, method):
        lead, *team = agents(store, "lead", "a", "a", "b")
        self.read(team[0], method)
        lead.mailbox.broadcast("stop", kind="shutdown")
        assert [self.read(member, method) for member in (lead, *team)] == [[], ["stop"], ["stop"], ["stop"]]
        later = agents(store, "a", "b", "c")
        assert [self.read(member, method) for member in team + later] == [[]] * 6
        assert said(lead) == []

    def test_it_may_be_addressed_to_one(self, store, method):
        lead, a, b = agents(store, "lead", "a", "b")
        lead.mailbox.send("a", "stop", kind="shutdown")
        assert (self.read(a, method), self.read(b, method)) == (["stop"], [])

    def test_a_member_that_starts_late_gets_its_work_and_then_stops(self, store, method):
        (lead,) = agents(store, "lead")
        lead.mailbox.send("a", "job")
        lead.mailbox.broadcast("stop", kind="shutdown")
        assert self.read(*agents(store, "a"), method) == ["job", "stop"]
        assert self.read(*agents(store, "a"), method) == []

    def test_after_leaves_it_out(self, store, method):
        lead, a = agents(store, "lead", "a")
        lead.mailbox.broadcast("stop", kind="shutdown")
        assert self.read(a, method, after=a.mailbox.latest_id()) == []


def test_a_shutdown_follows_earlier_mail_but_no_backlog_hides_it(store):
    lead, a = agents(store, "lead", "a")
    for body in (1, 2, "stop", 3, 4, 5):
        lead.mailbox.send("a", body, kind="shutdown" if body == "stop" else "job")
    assert [[mail.body for mail in a.mailbox.receive(limit=1)] for _ in range(4)] == [
        [1],
        [2],
        [3, "stop"],
        [4],
    ]


# Readers are forked, so that a new one costs no imports. Each is killed a random time into a random
# one of its steps, so that a busy machine slows the deaths down along with the work.
READERS = """
    import random, signal

    def read(steps):
        random.seed()
        mailbox = store.session("s", agent="reader").mailbox
        while True:
            if random.random() < 0.5:
                os.write(steps, b".")
                mailbox.receive(wait=0.01, limit=random.randint(1, 9))
            os.write(steps, b".")
            mailbox.deliver(wait=0.01)

    warm = store.session(agent="warm").mailbox
    warm.send("warm", "up"), warm.receive(), warm.deliver()
    while not os.path.exists(sys.argv[1]):
        heard, steps = os.pipe()
        if (reader := os.fork()) == 0:
            os.close(heard)  # So it dies of a broken pipe if the test ends its parent first.
            read(steps)
        os.close(steps)
        for _ in range(random.randint(1, 5)):
            os.read(heard, 1)
        time.sleep(random.uniform(0, 0.003))
        os.kill(reader, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(reader, 0)[1]) == -signal.SIGKILL
        os.close(heard)
        print("killed")
"""


def test_1000_mails_reach_the_history_once_and_in_order_though_readers_die(
    processes, sync_store, db, tmp_path
):
    settings = {"MEMSTORE_MAIL_TTL": 0.15, "MEMSTORE_MAIL_TRIES": 10**6}
    killers = [processes.agent(READERS, tmp_path / "stop", **settings) for _ in range(3)]
    senders = agents(sync_store, *"wxyz")
    order = [sender for sender in senders for _ in range(250)]
    random.shuffle(order)
    sent = dict.fromkeys(senders, 0)

    def kills():
        return sum(killer.output.count("killed") for killer in killers)

    for number, sender in enumerate(order):
        if number % 10 == 0:  # Spread over a hundred deaths.
            wait_until(lambda: kills() > number // 10, "another reader to die")  # noqa: B023
        sender.mailbox.send("reader", f"{sender.agent} {sent[sender]}")
        sent[sender] += 1
    wait_until(lambda: db.xlen("memstore:{s}:mail:reader") == 0, "the mailbox to empty")
    (tmp_path / "stop").touch()
    for killer in killers:
        killer.finish()

    texts = said(senders[0])
    print(f"{kills()} readers killed")
    assert len(texts) == 1000 and senders[0].mailbox.dead_letters() == []
    for name in "wxyz":
        assert [text for text in texts if text[0] == name] == [f"{name} {n}" for n in range(250)]
