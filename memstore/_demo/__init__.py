"""`memstore demo`: replay a conversation through real processes, then check what Redis holds."""
