"""A session's log and state: appending, reading, undoing, copying and listing."""
