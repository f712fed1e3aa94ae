"""Every error that memstore raises on purpose."""


class MemStoreError(Exception):
    """The root of memstore's errors."""


class InvalidArgument(MemStoreError, ValueError):
    """An id, name, policy or setting cannot be used. Nothing was written."""


class InvalidMessage(InvalidArgument):
    """Something given as a message cannot be stored. Nothing was written."""


class Conflict(MemStoreError):
    """The session is not as the caller expected (`after`), or a `key` came back with other content."""


class SessionNotFound(MemStoreError, LookupError):
    """The session does not exist, or has expired."""


class ContextTooLarge(MemStoreError):
    """The parts of a context that are never clipped leave no room for the conversation."""


class Unavailable(MemStoreError):
    """Redis or the archive cannot be reached, or refuses to serve."""


class NotReplicated(Unavailable):
    """The primary has the write, but fewer than `min_replicas` confirmed it, so a failover may lose it."""


class IncompatibleData(MemStoreError):
    """Redis holds something that this version cannot use. It was left untouched."""


class CannotOpen(IncompatibleData):
    """A key or an archive's object is missing or wrong. Unlike a damaged session, it is never passed over."""


class TurnBusy(MemStoreError):
    """Another holder kept the turn for longer than the caller would wait."""


class TurnLost(MemStoreError):
    """The turn has ended or its lease has run out, so the write was refused."""


class MailboxFull(MemStoreError):
    """The recipient has too much unacknowledged mail. Nothing was sent."""


class SummaryError(MemStoreError):
    """A summariser gave no usable summary. Its text is logged, so keep message content out of it.

    By default the attempt is repeated at once, up to the policy's `max_retries`. With
    `retry_after` (seconds; 0 if unknown) it is repeated after a growing pause of at least that
    long; above 0, all the workers with this summariser pause too. With `too_large` it is repeated on
    a smaller range. With `permanent` it is not repeated.
    """

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        too_large: bool = False,
        permanent: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.too_large = too_large
        self.permanent = permanent


class RateLimited(SummaryError):
    """The model asked all its callers to wait, so the request is not to blame."""


class Outage(SummaryError):
    """The model is in trouble, or this request troubles it."""


class SpendLimit(SummaryError):
    """The account may spend no more, so every call will fail until a person or a new month mends it."""
