"""Clients for each topology, and how a process's callers, waiters and leases share their connections."""
