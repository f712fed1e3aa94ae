"""The chat's snapshots. They are full exports: as bare messages, mail would come back as the user's words."""

import tempfile
from pathlib import Path

from memstore import MemStore, MemStoreError, Session, TranscriptManager
from memstore._local.files import make_private


class Snapshots:
    def __init__(self, directory: Path) -> None:
        self._manager = TranscriptManager(directory)
        self._automatic: dict[str, Path] = {}

    def session_ids(self) -> list[str]:
        """Newest first."""
        return [saved.session_id for saved in self._manager.list_sessions()]

    def save(self, session: Session) -> Path:
        directory = self._manager.directory
        try:
            make_private(directory)
            # The manager names the file, out of sight until the export has filled it.
            with tempfile.TemporaryDirectory(prefix=".", dir=directory) as aside:
                path = TranscriptManager(aside).save([], session.id)
                session.export(path)
                return path.replace(directory / path.name)
        except OSError as error:
            raise MemStoreError(
                f"no snapshot can be written in {directory} ({error.strerror}); try --transcripts DIR"
            ) from None

    def refresh(self, session: Session) -> None:
        """Save in place of this chat's last such snapshot, or the folder would grow as the square."""
        previous, self._automatic[session.id] = self._automatic.get(session.id), self.save(session)
        if previous:
            previous.unlink(missing_ok=True)

    def restore(self, store: MemStore, session_id: str) -> Path | None:
        """Make the session from its newest snapshot, if it has one."""
        for saved in self._manager.list_sessions():
            if saved.session_id == session_id:
                try:
                    store.import_session(saved.path, session_id)
                except (OSError, MemStoreError) as error:
                    raise MemStoreError(f"the snapshot {saved.path} cannot be restored: {error}") from None
                return saved.path
        return None
