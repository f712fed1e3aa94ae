"""The words with which scripts refuse, and the errors that they become."""

from memstore._errors import Conflict, IncompatibleData, InvalidArgument, MailboxFull, MemStoreError, TurnLost

# {session} is the session's id, and {0}, {1}... are what the script sent after the word.
REFUSALS: dict[bytes, tuple[type[MemStoreError], str]] = {
    b"wrong_type": (
        IncompatibleData,
        "the key {0!r} is a {1}, where memstore keeps a {2}; it was left untouched. "
        "Rename or remove it, or give memstore another prefix",
    ),
    b"newer_format": (
        IncompatibleData,
        "session {session!r} is stored in format {0!r}, and this memstore reads format {1}; "
        "it was left untouched. Upgrade memstore",
    ),
    b"damaged": (
        IncompatibleData,
        "session {session!r} has {0} messages where its state says {1}, so one of its keys was evicted, "
        "edited, or restored from a torn file; it was left untouched. `memstore doctor` says what to do",
    ),
    b"missing": (
        IncompatibleData,
        "session {session!r} has lost its key {0!r}, which was evicted or removed; it was left untouched. "
        "`memstore doctor` says what to do",
    ),
    b"moved_on": (
        Conflict,
        "the last message of session {session!r} is {0}, not {1}; build the context again and retry",
    ),
    b"key_reused": (
        Conflict,
        "the key {0!r} was already used in session {session!r} with other content; use a new key",
    ),
    b"turn_lost": (
        TurnLost,
        "the turn on session {session!r} has ended or its lease ran out, so nothing was written; "
        "take a new turn",
    ),
    b"mailbox_full": (
        MailboxFull,
        "the mailbox of {0!r} in session {session!r} holds {1} unacknowledged mails, so nothing was sent; "
        "wait for its reader, or raise mailbox_size",
    ),
    b"exists": (Conflict, "session {session!r} already exists; choose another id, or delete it first"),
    b"staging_lost": (
        Conflict,
        "the large write to session {session!r} was interrupted for too long, and not stored; start it again",
    ),
    b"too_many": (InvalidArgument, "session {session!r} already has {1} {0}, which is the limit"),
}
