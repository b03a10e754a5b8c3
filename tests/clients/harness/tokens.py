"""An OAuth 2 provider: tokens signed by the `openssl` command, and their keys served over HTTPS."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness.certificates import Certificate, openssl
from harness.client import unique

KINDS = {
    "RSA": ["-algorithm", "RSA"],
    "RSA-1024": ["-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:1024"],
    "P-256": ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "P-384": ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "Ed25519": ["-algorithm", "ED25519"],
}
USUAL_ALGORITHMS = {"RSA": "RS256", "P-256": "ES256", "P-384": "ES384", "Ed25519": "EdDSA"}
NUMBER_BYTES = {"P-256": 32, "P-384": 48, "Ed25519": 32}
EVERYTHING = "rabbitmq.configure:*/* rabbitmq.write:*/* rabbitmq.read:*/*"


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def unsigned(header: dict[str, Any], **claims: Any) -> str:
    """The first two parts of a token that may do everything for an hour. What is given as None is left out."""
    claims = {"sub": "ada", "aud": "rabbitmq", "exp": int(time.time()) + 3600, "scope": EVERYTHING} | claims
    parts = [{name: value for name, value in part.items() if value is not None} for part in (header, claims)]
    return ".".join(encoded(json.dumps(part).encode()) for part in parts)


class SigningKey:
    def __init__(self, folder: Path, kind: str = "P-256") -> None:
        self.kind, self.id = kind, unique("key")
        self.private, self.public = folder / f"{self.id}.key", folder / f"{self.id}.pem"
        openssl("genpkey", *KINDS[kind], "-out", self.private)
        openssl("pkey", "-in", self.private, "-pubout", "-out", self.public)

    def token(self, header: dict[str, Any] | None = None, **claims: Any) -> str:
        header = {"alg": USUAL_ALGORITHMS[self.kind], "kid": self.id} | (header or {})
        signed = unsigned(header, **claims)
        return f"{signed}.{encoded(self._sign(signed, header['alg']))}"

    def jwk(self) -> dict[str, str]:
        if self.kind == "RSA":
            modulus = openssl("rsa", "-in", self.private, "-noout", "-modulus").partition("=")[2]
            return {"kid": self.id, "kty": "RSA", "n": encoded(bytes.fromhex(modulus)), "e": "AQAB"}
        der, size = base64.b64decode(self.public.read_text().split("-----")[2]), NUMBER_BYTES[self.kind]
        if self.kind == "Ed25519":
            return {"kid": self.id, "kty": "OKP", "crv": self.kind, "x": encoded(der[-size:])}
        x, y = encoded(der[-2 * size : -size]), encoded(der[-size:])
        return {"kid": self.id, "kty": "EC", "crv": self.kind, "x": x, "y": y}

    def _sign(self, text: str, algorithm: str) -> bytes:
        message = self.private.with_suffix(".txt")
        message.write_text(text)
        command = ["openssl", "pkeyutl", "-sign", "-rawin", "-inkey", str(self.private), "-in", str(message)]
        if self.kind != "Ed25519":
            command += ["-digest", f"sha{algorithm[2:]}"]
        if algorithm.startswith("PS"):
            command += ["-pkeyopt", "rsa_padding_mode:pss", "-pkeyopt", "rsa_pss_saltlen:digest"]
        signature = subprocess.run(command, capture_output=True, check=True).stdout
        if not self.kind.startswith("P-"):
            return signature
        # OpenSSL gives a DER sequence of two integers; a token has them side by side.
        first_end = 4 + signature[3]
        numbers = signature[4:first_end], signature[first_end + 2 :]
        return b"".join(int.from_bytes(number).to_bytes(NUMBER_BYTES[self.kind]) for number in numbers)


class Provider(ThreadingHTTPServer):
    """Serves `documents`, by path, for as long as it is entered. While `may_answer` is clear it hangs."""

    def __init__(self, certificate: Certificate) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.file, certificate.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.documents: dict[str, Any] = {}
        self.requests: list[str] = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def publish(self, *keys: SigningKey) -> None:
        self.documents["/keys"] = {"keys": [key.jwk() for key in keys]}


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        self.server.may_answer.wait()
        body = json.dumps(self.server.documents.get(self.path)).encode()
        self.send_response(200 if self.path in self.server.documents else 404)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
