"""`proxy_protocol = true`: a proxy's header says whose connection it is."""

import socket
import struct
from collections.abc import Iterator

import pytest
from pika.spec import Connection

from harness.api import Api
from harness.certificates import LISTENER, Certificate, tls_port
from harness.client import eventually
from harness.node import Node, serving
from harness.wire import PROTOCOL_HEADER, Wire

V1 = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5672\r\n"
LOCAL, PROXY = 0x20, 0x21
TCP4, TCP6 = 0x11, 0x21
PORTS = struct.pack(">HH", 4000, 5672)
V4 = bytes([192, 0, 2, 7, 192, 0, 2, 1]) + PORTS
V6 = b"".join(socket.inet_pton(socket.AF_INET6, host) for host in ("2001:db8::7", "2001:db8::1")) + PORTS
PADDING = b"\x04" + struct.pack(">H", 5000) + bytes(5000)


def v2(command: int, family: int, rest: bytes) -> bytes:
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack(">BBH", command, family, len(rest)) + rest


@pytest.fixture(scope="module")
def proxied(root: Certificate, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    tls = (LISTENER, *root.issue("/CN=server").options(root))
    node = Node(tmp_path_factory.mktemp("proxied"), "shards = 1", "proxy_protocol = true", *tls)
    with serving(node):
        Api(node.http_url()).add_user("ada")
        yield node


def listed_ends(node: Node) -> list[tuple[str, int, str, int]]:
    rows = Api(node.http_url()).get("connections")
    return [(row["peer_host"], row["peer_port"], row["host"], row["port"]) for row in rows]


@pytest.mark.parametrize(
    ("header", "hosts"),
    [
        (V1, ("192.0.2.7", "192.0.2.1")),
        (b"PROXY TCP6 2001:db8::77 2001:db8::1 4000 5672\r\n", ("2001:db8::77", "2001:db8::1")),
        (v2(PROXY, TCP4, V4 + PADDING), ("192.0.2.7", "192.0.2.1")),
        (v2(PROXY, TCP6, V6), ("2001:db8::7", "2001:db8::1")),
        (b"PROXY UNKNOWN\r\n", None),
        (b"PROXY UNKNOWN a b c d e f g h\r\n", None),
        (v2(LOCAL, TCP4, V4), None),
        (v2(PROXY, 0, b""), None),
    ],
    ids=["v1-4", "v1-6", "v2-4", "v2-6", "unknown", "unknown-with-more", "local", "unspecified"],
)
def test_the_header_gives_the_addresses(proxied: Node, header: bytes, hosts: tuple[str, str] | None) -> None:
    with Wire(proxied.url()) as wire:
        wire.send(header + PROTOCOL_HEADER)
        wire.expect(Connection.Start)
        wire.log_in("PLAIN", b"\0ada\0ada")
        wire.tune_and_open()
        real = (*wire.socket.getsockname(), *wire.socket.getpeername())
        assert ((hosts[0], 4000, hosts[1], 5672) if hosts else real) in listed_ends(proxied)


def test_the_header_comes_before_tls_and_may_come_in_pieces(proxied: Node, root: Certificate) -> None:
    def wrap(plain: socket.socket) -> socket.socket:
        for byte in V1.replace(b"4000", b"4001"):
            plain.sendall(bytes([byte]))
        return root.context().wrap_socket(plain, server_hostname="127.0.0.1")

    with Wire.opened(f"amqp://ada:ada@127.0.0.1:{tls_port(proxied)}/%2F", wrap=wrap):
        assert ("192.0.2.7", 4001, "192.0.2.1", 5672) in listed_ends(proxied)


def test_a_distant_guest_does_not_pass_for_a_local_one(proxied: Node) -> None:
    with Wire(proxied.url()) as wire:
        wire.send(V1)
        wire.greet_as("guest", "guest")
        assert wire.expect(Connection.Close).reply_code == 403


@pytest.mark.parametrize(
    "sent",
    [
        PROTOCOL_HEADER,
        b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 99999\r\n",
        b"PROXY TCP4 \xff\r\xc3\xa9\r\n",
        "PROXY UNKNOWN\ré\n".encode(),
        b"PROXY " + b"x" * 200,
        v2(0x31, TCP4, V4),
        v2(PROXY, TCP6, V4),
    ],
    ids=["none", "port", "bytes", "stray-return", "endless", "version", "short"],
)
def test_a_missing_or_bad_header_ends_the_connection(proxied: Node, sent: bytes) -> None:
    with Wire(proxied.url()) as wire:
        port = wire.socket.getsockname()[1]
        wire.send(sent)
        with pytest.raises(ConnectionError):
            wire.next_frame()
    eventually(lambda: proxied.complaints(f":{port}.*PROXY header"), "the reason")
