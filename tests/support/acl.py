"""The shipped ACL, and a Redis started as the shipped containers start it."""

import os
import secrets
import subprocess
from pathlib import Path

import redis

from memstore._local import server_binary
from support.servers import RedisServer

DEPLOY = Path(__file__).parents[2] / "deploy"
USERS = ("agent", "worker", "operator", "admin")


def new_passwords():
    return {user: secrets.token_hex(12) for user in USERS}


def password_variables(passwords):
    return {f"REDIS_{user.upper()}_PASSWORD": password for user, password in passwords.items()}


def render_acl(passwords, prefix="memstore"):
    """The text of an ACL file. Raises `CalledProcessError` if the script refuses."""
    env = {"PATH": os.environ["PATH"], "MEMSTORE_PREFIX": prefix} | password_variables(passwords)
    command = ["sh", DEPLOY / "redis" / "acl.sh"]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


class AclServer(RedisServer):
    """`url` is the operator's, `url_of` gives any user's, and `client()` is the admin's."""

    def __init__(self, directory, *options, prefix="memstore"):
        super().__init__(directory)
        self.passwords = new_passwords()
        self.url = self.url_of("operator")
        variables = password_variables(self.passwords)
        variables |= {"REDIS_SERVER": server_binary(), "MEMSTORE_PREFIX": prefix}
        self._command = [
            *("sh", "-c", 'cd "$0" && exec env "$@"', directory),
            *(f"{name}={value}" for name, value in variables.items()),
            *("sh", DEPLOY / "redis" / "start.sh", "--bind", "127.0.0.1", "--port", str(self.port), *options),
        ]

    def url_of(self, user):
        return f"redis://{user}:{self.passwords[user]}@127.0.0.1:{self.port}/0"

    def client(self, user="admin"):
        return redis.Redis.from_url(self.url_of(user), decode_responses=True, socket_timeout=20)

    def denials(self):
        with self.client() as client:
            return [(entry["username"], entry["reason"], entry["object"]) for entry in client.acl_log(128)]
