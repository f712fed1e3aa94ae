"""Ranks texts against a query. Nothing here touches Redis."""
