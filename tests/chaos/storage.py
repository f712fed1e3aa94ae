"""A run's archive and keys, and how to read them by the documented formats and not through memstore."""

import base64
import os

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

STORAGES = {"plain": (), "archived": ("archive",), "sealed": ("key",), "both": ("archive", "key")}
_MARK, _NONCE_BYTES = b"\xff\xff", 12


class Storage:
    def __init__(self, name, directory):
        self.has_archive = "archive" in STORAGES[name]
        self.keys = [base64.b64encode(os.urandom(32)).decode() for _ in range(2) if "key" in STORAGES[name]]
        self.settings = {"encryption_keys": list(self.keys)} if self.keys else {}
        self.volume, self._link = directory / "volume", directory / "archive"
        """The processes reach the volume through a link, so that it can be taken away in one step."""
        if self.has_archive:
            self.volume.mkdir()
            self.mount(self.volume)
            self.settings |= {"archive_url": self._link.as_uri(), "archive_after": 0.05}

    def mount(self, target):
        new = self._link.with_suffix(".new")
        new.symlink_to(target)
        new.replace(self._link)

    def objects(self):
        return {path.relative_to(self.volume).as_posix() for path in self.volume.rglob("*.zst*")}

    def lines_of(self, path, key):
        data = (self.volume / path).read_bytes()
        return zstandard.decompress(key.opened(data) if path.endswith(".sealed") else data).splitlines()


def _derived(secret, use):
    return HKDFExpand(SHA256(), 64, b"memstore " + use).derive(secret)


class DataKey:
    """A session's, which may have none."""

    def __init__(self, session_id, wrapped, keys):
        self.wrapped_by, self.plain_values, self._cipher = None, 0, None
        for place, key in enumerate(keys if wrapped else ()):
            wrapping = AESSIV(_derived(base64.b64decode(key), b"wrapping"))
            try:
                secret = wrapping.decrypt(base64.b64decode(wrapped), [f"session {session_id}".encode()])
            except InvalidTag:
                continue
            self.wrapped_by, self._cipher = place, AESGCM(_derived(secret, b"data")[:32])

    def opened(self, value):
        head, is_sealed, rest = value.partition(_MARK)
        if not is_sealed:
            self.plain_values += 1
            return value
        return head + self._cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], None)
