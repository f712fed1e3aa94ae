"""Mailboxes: one stream for each agent of a session."""
