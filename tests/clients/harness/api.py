"""The HTTP API, as one user."""

import base64
import http.client
import json
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import quote, urlsplit

from harness import PATIENCE_SECONDS


def escaped(name: str) -> str:
    return quote(name, safe="")


@dataclass
class Reply:
    status: int
    headers: Message
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


def fetch(method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> Reply:
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, address.path + (f"?{address.query}" if address.query else ""), body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


class Api:
    """Paths are relative to /api/. `get`, `put`, `post` and `delete` must succeed; `request` need not."""

    def __init__(self, url: str, user: str = "guest", password: str = "guest") -> None:
        self.url = url
        self.headers = {"authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}

    def request(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Reply:
        """Bytes are sent as they are, and anything else as JSON."""
        encoded = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        sent = {"content-type": "application/json"} | self.headers | (headers or {})
        return fetch(method, f"{self.url}/api/{path}", encoded, sent)

    def get(self, path: str) -> Any:
        return self._succeed("GET", path, None)

    def put(self, path: str, body: Any = None) -> Any:
        return self._succeed("PUT", path, {} if body is None else body)

    def post(self, path: str, body: Any = None) -> Any:
        return self._succeed("POST", path, {} if body is None else body)

    def delete(self, path: str, body: Any = None) -> Any:
        return self._succeed("DELETE", path, body)

    def add_user(self, name: str, tags: str = "", vhost: str | None = "/", **patterns: str) -> "Api":
        """Its password is its name. It may do anything in `vhost` that `patterns` do not narrow."""
        self.put(f"users/{escaped(name)}", {"password": name, "tags": tags})
        if vhost is not None:
            everything = dict.fromkeys(["configure", "write", "read"], ".*")
            self.put(f"permissions/{escaped(vhost)}/{escaped(name)}", everything | patterns)
        return Api(self.url, name, name)

    def _succeed(self, method: str, path: str, body: Any) -> Any:
        reply = self.request(method, path, body)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.text}"
        return reply.json if reply.text else None
