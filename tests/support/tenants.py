"""Tenants and users, made as an operator makes them, and their credentials."""

import base64
import json
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from support.brokers import Broker
from support.waiting import unique
from support.wire import Connection
from wadi_local import install


class User(NamedTuple):
    tenant: str
    name: str
    password: str

    @property
    def login(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def plain(self) -> bytes:
        """The one token of SASL PLAIN."""
        return f"\0{self.login}\0{self.password}".encode()

    def librdkafka(self, mechanism: str = "PLAIN") -> dict[str, object]:
        credentials = {"sasl_username": self.login, "sasl_password": self.password}
        return {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": mechanism} | credentials


def try_wadi(broker: Broker, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess:
    """Runs a command on a private broker's storage."""
    command = [install.binary("wadi"), *arguments]
    return subprocess.run(command, input=stdin, env=broker.operator_environment(), capture_output=True, text=True)


def wadi(broker: Broker, *arguments: str, stdin: str = "") -> str:
    done = try_wadi(broker, *arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def new_tenant(broker: Broker, **quotas: int) -> str:
    tenant = unique()
    wadi(broker, "tenant", "create", tenant, *(f"--{name.replace('_', '-')}={n}" for name, n in quotas.items()))
    return tenant


def new_user(broker: Broker, tenant: str | None = None, *, admin: bool = True) -> User:
    """Of a new tenant, unless one is given."""
    user = User(tenant or new_tenant(broker), unique("u"), unique("password"))
    flags = ["--tenant", user.tenant, "--password-stdin", *["--admin"] * admin]
    wadi(broker, "user", "create", user.name, *flags, stdin=user.password)
    return user


def authenticate(connection: Connection, token: bytes, mechanism: str = "PLAIN"):
    """The response to a first token."""
    assert connection.call(SaslHandshakeRequest(version=1, mechanism=mechanism)).error_code == 0
    return connection.call(SaslAuthenticateRequest(version=2, auth_bytes=token))


def log_in(broker: Broker, user: User) -> Connection:
    connection = Connection(broker.address)
    response = authenticate(connection, user.plain)
    assert response.error_code == 0, response
    return connection


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    command = [install.system_program("openssl", "openssl"), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


class Issuer:
    """Signs OAuth tokens. A broker that is started with `settings` believes them."""

    def __init__(self, folder: Path) -> None:
        self._key = folder / "issuer.pem"
        openssl("genrsa", "-out", self._key, "2048")
        modulus = openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().partition("=")[2]
        key_set = {"keys": [{"kty": "RSA", "n": _base64(bytes.fromhex(modulus)), "e": "AQAB"}]}
        self.settings = {"oauth_key_set": json.dumps(key_set), "oauth_issuer": "tests", "oauth_audience": "wadi"}

    def token(self, user: User, seconds: float = 3600) -> str:
        claims = {"iss": "tests", "aud": "wadi", "tenant": user.tenant, "sub": user.name, "exp": time.time() + seconds}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return f"{signed}.{_base64(openssl('dgst', '-sha256', '-sign', self._key, stdin=signed.encode()))}"
