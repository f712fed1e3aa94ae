"""Seals values under a session's or an owner's data key, which is stored wrapped by a key of the settings.

A sealed value is a *head*, which scripts read, then `MARK`, a nonce, and the rest under AES-256-GCM. All else
that is stored is UTF-8, which never has the byte FF. So any value shows whether it is sealed, and from where.
"""

import base64
import hmac
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from memstore._checks import require_extra
from memstore._errors import CannotOpen, InvalidArgument

MARK = b"\xff\xff"  # Twice, so that a change to either byte is noticed.
KEYED = "k"
"""Starts a keyed digest, as no plain one does."""
_KEY_BYTES, _NONCE_BYTES = 32, 12


def new_key() -> str:
    return base64.b64encode(os.urandom(_KEY_BYTES)).decode()


def session_names(session_id: str) -> tuple[str, str]:
    """What its data key is bound to, and what errors call it."""
    return f"session {session_id}", f"session {session_id!r}"


def is_sealed(value: bytes) -> bool:
    return MARK[0] in value


def _derived(key: bytes, use: bytes, length: int) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

    return HKDFExpand(SHA256(), length, b"memstore " + use).derive(key)


class DataKey:
    """One session's or owner's. `whose` names that in errors, and is bound into the wrapping."""

    __slots__ = ("_cipher", "_for_digests", "is_stored", "secret", "whose", "wrapped")

    def __init__(self, secret: bytes, wrapped: str, whose: str, is_stored: bool) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.secret, self.wrapped, self.whose = secret, wrapped, whose
        self.is_stored = is_stored
        """If not, it is on offer, in case there is none yet."""
        both = _derived(secret, b"data", 2 * _KEY_BYTES)
        self._cipher, self._for_digests = AESGCM(both[:_KEY_BYTES]), both[_KEY_BYTES:]

    def seal(self, value: bytes, head: bytes = b"") -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return b"".join((head, MARK, nonce, self._cipher.encrypt(nonce, value, None)))

    def opened(self, value: bytes) -> bytes:
        return self.open_all([value])[0]  # type: ignore[no-any-return]

    def open_all(self, answer: list[Any]) -> list[Any]:
        """Opens every sealed value in these nested lists, in place."""
        decrypt, first = self._cipher.decrypt, MARK[0]
        for index, value in enumerate(answer):
            if type(value) is list:
                self.open_all(value)
            elif type(value) is bytes and (at := value.find(first)) >= 0:
                start = at + 2 + _NONCE_BYTES
                try:
                    if value[at + 1] != first:
                        raise ValueError
                    answer[index] = value[:at] + decrypt(value[at + 2 : start], value[start:], None)
                except Exception:
                    raise CannotOpen(
                        f"{self.whose} has a value that its key does not open, so it was changed, or copied "
                        "from elsewhere; it was left untouched. Restore it from a backup"
                    ) from None
        return answer

    def digest(self, text: str, length: int = 12) -> str:
        """Equal for equal texts, and of no use for guessing them without the key."""
        found = hmac.digest(self._for_digests, text.encode(), "sha256")
        return KEYED + base64.urlsafe_b64encode(found[:length]).decode()


class Keyring:
    """The setting `encryption_keys`. The first wraps, and any unwraps.

    The wrapping is AES-SIV. It has 64 characters, the most that leaves Redis's hash in its compact form.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        require_extra("encryption", "the setting encryption_keys", "cryptography")
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        secrets = (_decoded(key, number) for number, key in enumerate(keys, 1))
        self._ciphers = [AESSIV(_derived(secret, b"wrapping", 2 * _KEY_BYTES)) for secret in secrets]

    def wrap(self, secret: bytes, bound_to: str) -> str:
        return base64.b64encode(self._ciphers[0].encrypt(secret, [bound_to.encode()])).decode()

    def offer(self, bound_to: str, whose: str) -> DataKey:
        secret = os.urandom(_KEY_BYTES)
        return DataKey(secret, self.wrap(secret, bound_to), whose, False)

    def opens(self, wrapped: bytes, session_id: str) -> bool:
        with suppress(CannotOpen):
            return bool(self.unwrap(wrapped, *session_names(session_id)))
        return False

    def unwrap(self, wrapped: bytes, bound_to: str, whose: str) -> DataKey:
        from cryptography.exceptions import InvalidTag

        for cipher in self._ciphers:
            try:
                secret = cipher.decrypt(base64.b64decode(wrapped, validate=True), [bound_to.encode()])
            except (InvalidTag, ValueError):
                continue
            return DataKey(secret, wrapped.decode(), whose, True)
        raise CannotOpen(
            f"{whose} is sealed, and none of this process's keys opens it; it was left untouched. Add the "
            "key that sealed it to MEMSTORE_ENCRYPTION_KEYS. If that is there, it was changed or renamed"
        )


def _decoded(key: str, number: int) -> bytes:
    try:
        secret = base64.b64decode(key.strip(), altchars=b"-_", validate=True)
    except ValueError:
        secret = b""
    if len(secret) != _KEY_BYTES:
        raise InvalidArgument(
            f"key {number} of the setting encryption_keys (MEMSTORE_ENCRYPTION_KEYS) is not 32 bytes in "
            "base64; `memstore keygen` makes one"
        )
    return secret
