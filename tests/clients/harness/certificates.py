"""Certificates from the `openssl` command, and pika over TLS."""

import contextlib
import re
import ssl
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingConnection
from pika.credentials import ExternalCredentials
from pika.exceptions import AMQPError

from harness import PATIENCE_SECONDS
from harness.client import unique
from harness.node import Node

ELLIPTIC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
LISTENER = "listeners.ssl.1 = 127.0.0.1:0"
AUTHORITY = "basicConstraints = critical, CA:TRUE"
LOOPBACK = "subjectAltName = IP:127.0.0.1"


def openssl(*arguments: object) -> str:
    done = subprocess.run(["openssl", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass(frozen=True)
class Certificate:
    file: Path
    key: Path

    @classmethod
    def authority(cls, folder: Path, name: str = "root") -> "Certificate":
        return cls._make(folder, f"/CN={name}", "-newkey", *ELLIPTIC, "-addext", AUTHORITY)

    def issue(self, subject: str, *extensions: str, key: tuple[str, ...] = ELLIPTIC, days: int = 30) -> "Certificate":
        added = [part for extension in extensions or [LOOPBACK] for part in ("-addext", extension)]
        signer = ("-CA", self.file, "-CAkey", self.key)
        return self._make(self.file.parent, subject, "-newkey", *key, "-days", days, *signer, *added)

    def followed_by(self, *issuers: "Certificate") -> "Certificate":
        chain = self.file.with_name(unique("chain"))
        chain.write_text("".join(each.file.read_text() for each in (self, *issuers)))
        return Certificate(chain, self.key)

    def revocation_list(self, *revoked: "Certificate") -> str:
        index = self.file.with_name(unique("index"))
        index.touch()
        config = index.with_suffix(".cnf")
        version_2 = "crl_extensions = added\n[added]\nauthorityKeyIdentifier = issuer"
        config.write_text(f"[ca]\ndatabase = {index}\ndefault_md = sha256\n{version_2}\n")
        command = ("ca", "-config", config, "-name", "ca", "-cert", self.file, "-keyfile", self.key)
        for certificate in revoked:
            openssl(*command, "-revoke", certificate.file)
        return openssl(*command, "-gencrl", "-crldays", 1)

    def der(self) -> bytes:
        return ssl.PEM_cert_to_DER_cert(self.file.read_text())

    def options(self, authority: "Certificate", prefix: str = "ssl_options") -> list[str]:
        files = {"certfile": self.file, "keyfile": self.key, "cacertfile": authority.file}
        return [f"{prefix}.{key} = {file}" for key, file in files.items()]

    def context(self, own: "Certificate | None" = None) -> ssl.SSLContext:
        """For a client that trusts only this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        if own:
            context.load_cert_chain(own.file, own.key)
        return context

    @classmethod
    def _make(cls, folder: Path, subject: str, *arguments: object) -> "Certificate":
        stem = folder / unique("certificate")
        made = cls(stem.with_suffix(".pem"), stem.with_suffix(".key"))
        request = ("req", "-x509", "-config", "/dev/null", "-nodes", "-utf8", "-subj", subject)
        openssl(*request, "-out", made.file, "-keyout", made.key, *arguments)
        return made


def tls_port(node: Node, purpose: str = "TLS with AMQP") -> int:
    return int(re.findall(rf"listening on 127\.0\.0\.1:(\d+) for {purpose}", node.output())[-1])


@contextlib.contextmanager
def connected_securely(port: int, context: ssl.SSLContext, *, external: bool = False) -> Iterator[BlockingConnection]:
    parameters = pika.ConnectionParameters("127.0.0.1", port, ssl_options=pika.SSLOptions(context, "127.0.0.1"))
    parameters.socket_timeout = parameters.stack_timeout = PATIENCE_SECONDS
    if external:
        parameters.credentials = ExternalCredentials()
    connection = BlockingConnection(parameters)
    try:
        yield connection
    finally:
        with contextlib.suppress(AMQPError):
            connection.close()
