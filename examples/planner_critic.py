"""A planner and a critic, in two processes, on one session. Start them in either order.

    python examples/planner_critic.py critic trip
    python examples/planner_critic.py planner trip "Plan three days in Lisbon."

Each sees the other's replies as labelled text, so the mail says only whose move it is.
It needs ANTHROPIC_API_KEY and a Redis (MEMSTORE_REDIS_URL, or `memstore up`).
"""

import argparse

import anthropic

from memstore import MemStore, Session

MODEL = "claude-haiku-5-5"
SYSTEMS = {
    "planner": "You write short, concrete plans, and revise them when the critic objects.",
    "critic": "Name the worst flaw in the planner's latest plan. If it has none, answer only APPROVED.",
}
MOST_DRAFTS = 3
PATIENCE = 300  # Seconds.


def speak(claude: anthropic.Anthropic, session: Session, role: str, prompt: str | None = None) -> str:
    text = session.run(claude, prompt, system=SYSTEMS[role], model=MODEL, max_tokens=1024).text
    print(f"{role}: {text}", flush=True)
    return text


def planner(claude: anthropic.Anthropic, session: Session, goal: str) -> None:
    try:
        for draft in range(MOST_DRAFTS):
            speak(claude, session, "planner", None if draft else goal)
            request = session.mailbox.send("critic", "Please review my latest plan.", kind="review")
            if verdict_on(session, request) == "approved":
                break
    finally:
        session.mailbox.broadcast("We are done.", kind="shutdown")


def verdict_on(session: Session, request: str) -> str:
    """A verdict is for the program, not the model: it is received and acknowledged, and never logged."""
    while mails := session.mailbox.receive(wait=PATIENCE):
        session.mailbox.ack(*mails)
        for mail in mails:
            if mail.reply_to == request:
                return str(mail.body)
    raise SystemExit("The critic did not answer. Is it running?")


def critic(claude: anthropic.Anthropic, session: Session) -> None:
    """A request is for the model, so it is delivered into the history."""
    print("The critic is waiting.", flush=True)
    while True:
        mails = session.mailbox.deliver(wait=PATIENCE)
        if any(mail.kind == "shutdown" and mail.sender == "planner" for mail in mails):
            return
        if requests := [mail for mail in mails if mail.kind == "review"]:
            verdict = "approved" if speak(claude, session, "critic").strip() == "APPROVED" else "revise"
            session.mailbox.send("planner", verdict, kind="verdict", reply_to=requests[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("role", choices=SYSTEMS)
    parser.add_argument("session")
    parser.add_argument("goal", nargs="?", default="Plan three days in Lisbon.")
    given = parser.parse_args()
    with MemStore() as store, anthropic.Anthropic() as claude:
        session = store.session(given.session, agent=given.role)
        if given.role == "planner":
            planner(claude, session, given.goal)
        else:
            critic(claude, session)


if __name__ == "__main__":
    main()
