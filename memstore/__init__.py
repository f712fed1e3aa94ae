"""Shared conversation memory for LLM agents, on Redis."""

from memstore._clients.aio import AsyncMailbox, AsyncMemStore, AsyncSession, AsyncTurn
from memstore._clients.blocking import Mailbox, MemStore, Session, Turn
from memstore._clients.conversation_memory import ConversationMemory
from memstore._errors import (
    Conflict,
    ContextTooLarge,
    IncompatibleData,
    InvalidArgument,
    InvalidMessage,
    MailboxFull,
    MemStoreError,
    NotReplicated,
    SessionNotFound,
    SummaryError,
    TurnBusy,
    TurnLost,
    Unavailable,
)
from memstore._policy import Policy
from memstore._transcripts.snapshots import SavedTranscript, TranscriptManager
from memstore._values import Answer, Compaction, Context, Entry, Failure, Hit, Mail, Repair, Status, Summary

__all__ = [
    "Answer",
    "AsyncMailbox",
    "AsyncMemStore",
    "AsyncSession",
    "AsyncTurn",
    "Compaction",
    "Conflict",
    "Context",
    "ContextTooLarge",
    "ConversationMemory",
    "Entry",
    "Failure",
    "Hit",
    "IncompatibleData",
    "InvalidArgument",
    "InvalidMessage",
    "Mail",
    "Mailbox",
    "MailboxFull",
    "MemStore",
    "MemStoreError",
    "NotReplicated",
    "Policy",
    "Repair",
    "SavedTranscript",
    "Session",
    "SessionNotFound",
    "Status",
    "Summary",
    "SummaryError",
    "TranscriptManager",
    "Turn",
    "TurnBusy",
    "TurnLost",
    "Unavailable",
]
