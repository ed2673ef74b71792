"""A certificate authority, whose files are made by the openssl command as users make them."""

import socket
import ssl
from pathlib import Path

from support.tenants import openssl
from support.waiting import unique

EC = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("-newkey", "rsa:2048")


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cert, self._key = self._request("authority", *EC)

    def _request(self, name: str, *options: str | Path) -> tuple[Path, Path]:
        cert, key = self.folder / unique("cert"), self.folder / unique("key")
        subject = "/CN=" + name.replace("/", "\\/")
        openssl("req", "-x509", "-nodes", "-subj", subject, "-out", cert, "-keyout", key, *options)
        return cert, key

    def issue(self, name: str = "localhost", kind: tuple[str, ...] = EC) -> tuple[Path, Path]:
        leaf = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
        return self._request(name, *kind, *leaf, "-CA", self.cert, "-CAkey", self._key)

    def write(self, *contents: Path | bytes) -> Path:
        path = self.folder / unique("file")
        path.write_bytes(b"".join(part.read_bytes() if isinstance(part, Path) else part for part in contents))
        return path

    def convert(self, key: Path, *command: str) -> Path:
        return self.write(openssl(*command, "-in", key))

    def served_certificate(self, port: int) -> bytes:
        context = ssl.create_default_context(cafile=self.cert)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1") as tls:
            return tls.getpeercert(binary_form=True)
