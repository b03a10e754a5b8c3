"""AMQP and HTTP over TLS, client certificates, and files that are renewed, damaged or oddly saved."""

import contextlib
import http.client
import os
import shutil
import socket
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from pika.exceptions import AMQPConnectionError
from pika.spec import Basic, Connection

from harness import PATIENCE_SECONDS
from harness.api import Api, escaped
from harness.certificates import AUTHORITY, LISTENER, Certificate, connected_securely, openssl, tls_port
from harness.client import confirming, connected, declare, eventually, get, publish, unique
from harness.cluster import SMALL_CONFIG
from harness.node import Node, serving
from harness.wire import PROTOCOL_HEADER, Wire, method_frame, publish_frames

VERIFY = "ssl_options.verify = verify_peer"
EXTERNAL = ("auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL")
NewNode = Callable[..., Node]


@pytest.fixture(scope="module")
def server(root: Certificate) -> Certificate:
    return root.issue("/CN=server")


@pytest.fixture(scope="module")
def secure(root: Certificate, server: Certificate, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    """Verifies the clients that have a certificate, and admits the others too."""
    optional = ("ssl_options.fail_if_no_peer_cert = false", "ssl_options.depth = 1", "ssl_handshake_timeout = 1000")
    node = Node(
        tmp_path_factory.mktemp("secure"), *SMALL_CONFIG, LISTENER, *server.options(root), VERIFY, *optional, *EXTERNAL
    )
    for prefix in ("management.ssl", "prometheus.ssl"):
        node.config += [f"{prefix}.ip = 127.0.0.1", f"{prefix}.port = 0", *server.options(root, prefix)]
    with serving(node):
        yield node


def started(new_node: NewNode, *config: str) -> Node:
    node = new_node(*SMALL_CONFIG, LISTENER, *config)
    node.start()
    return node


def dial(port: int, context: ssl.SSLContext) -> ssl.SSLSocket:
    plain = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
    return context.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False)


def is_admitted(node: Node, context: ssl.SSLContext) -> bool:
    """In TLS 1.3 a client learns of its refusal only when it reads."""
    with contextlib.suppress(ssl.SSLError, ConnectionError), dial(tls_port(node), context) as link:
        link.sendall(PROTOCOL_HEADER)
        return link.recv(1) == b"\x01"
    return False


def presented(port: int, root: Certificate) -> bytes | None:
    with dial(port, root.context()) as link:
        return link.getpeercert(binary_form=True)


def await_complaint(node: Node, pattern: str) -> None:
    eventually(lambda: node.complaints(pattern), f"a complaint of {pattern!r}")


def secure_wire(node: Node, root: Certificate) -> Wire:
    return Wire.opened(
        f"amqp://guest:guest@127.0.0.1:{tls_port(node)}/%2F",
        confirms=True,
        wrap=lambda plain: root.context().wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False),
    )


@pytest.mark.parametrize(
    ("version", "listed"),
    [(ssl.TLSVersion.TLSv1_2, ("tlsv1.2", "ecdhe_ecdsa")), (ssl.TLSVersion.TLSv1_3, ("tlsv1.3", "any"))],
)
def test_messages_pass_and_the_connection_is_listed_as_encrypted(
    secure: Node, root: Certificate, version: ssl.TLSVersion, listed: tuple[str, str]
) -> None:
    context, name = root.context(root.issue(f"/CN={version.name}")), f"CN={version.name}"
    context.maximum_version = version
    with connected_securely(tls_port(secure), context) as connection:
        channel = confirming(connection)
        queue = declare(channel, unique("tls"))
        publish(channel, queue, ["hello"])
        assert get(channel, queue).body == "hello"
        [row] = [row for row in Api(secure.http_url()).get("connections") if row["peer_cert_subject"] == name]
    assert (row["ssl"], row["ssl_cipher"], row["peer_cert_issuer"]) == (True, "aes_256_gcm", "CN=root")
    assert (row["ssl_protocol"], row["ssl_key_exchange"]) == listed


def test_large_messages_wait_whole_for_a_consumer_that_pauses(secure: Node, root: Certificate) -> None:
    bodies = [os.urandom(size) for size in (6 << 20, 1, 16384, 3 << 20, 16385)]
    with connected(secure.url()) as connection, secure_wire(secure, root) as wire:
        channel = connection.channel()
        queue = declare(channel, unique("large"))
        wire.send(*(publish_frames(queue, body) for body in bodies))
        wire.await_confirms(len(bodies))
        wire.call(Basic.Consume(queue=queue, no_ack=True), Basic.ConsumeOk)
        # More than the kernel buffers is now on its way to a client that does not read, and others are still served.
        assert is_admitted(secure, root.context())
        for body in bodies:
            wire.expect(Basic.Deliver)
            assert wire.content().body == body


def test_a_close_ends_with_close_notify(secure: Node, root: Certificate) -> None:
    with secure_wire(secure, root) as wire:
        wire.send(method_frame(Connection.Close(200, "", 0, 0), channel=0))
        wire.expect(Connection.CloseOk)
        assert wire.socket.recv(1) == b""


def test_a_handshake_may_come_byte_by_byte_with_the_first_data_behind_it(secure: Node, root: Certificate) -> None:
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = root.context().wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    with socket.create_connection(("127.0.0.1", tls_port(secure)), PATIENCE_SECONDS) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def finish(step: Callable[[], object], piece_bytes: int) -> object:
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return step()
                while piece := outgoing.read(piece_bytes):
                    link.sendall(piece)
                assert incoming.write(link.recv(1 << 16)), "the node hung up"

        finish(session.do_handshake, 1)
        for byte in PROTOCOL_HEADER:
            session.write(bytes([byte]))
        assert finish(lambda: session.read(1), 1 << 16) == b"\x01"


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (PROTOCOL_HEADER, "does not speak TLS"),
        (b"\x16\x03\x01\xff\xff", "TLS failed.*TooLarge"),
        (b"\x16\x03\x01\x01\x00\x01", "ssl_handshake_timeout"),
    ],
)
def test_a_bad_or_stalled_handshake_is_ended(secure: Node, root: Certificate, sent: bytes, cause: str) -> None:
    with Wire(f"amqp://127.0.0.1:{tls_port(secure)}") as wire:
        wire.send(sent)
        assert is_admitted(secure, root.context())
        wire.await_hang_up()
    await_complaint(secure, cause)


def test_a_certificate_must_lead_to_the_authority_within_the_depth(secure: Node, root: Certificate) -> None:
    first = root.issue("/CN=first", AUTHORITY)
    second = first.issue("/CN=second", AUTHORITY)
    stranger = Certificate.authority(root.file.parent, "root").issue("/CN=a")
    assert is_admitted(secure, root.context(first.issue("/CN=a").followed_by(first, root)))
    assert not is_admitted(secure, root.context(second.issue("/CN=a").followed_by(second, first)))
    assert not is_admitted(secure, root.context(stranger))
    await_complaint(secure, "does not lead to one in `cacertfile`")


def test_external_logs_in_by_the_distinguished_name(secure: Node, root: Certificate) -> None:
    own = root.issue(r"/C=DE/DC=org/O=Müller, Söhne \+ Co/street=High St/OU=#a~b /CN=ada/emailAddress=a@b.c")
    # What RabbitMQ 4.2 makes of it.
    user = r"EMAILADDRESS=a@b.c,CN=ada,OU=\#a\7Eb\ ,2.5.4.9=High St,O=M\C3\BCller\, S\C3\B6hne \+ Co,DC=org,C=DE"
    api = Api(secure.http_url())
    api.add_user(user)
    for context in (root.context(), root.context(root.issue("/CN=nobody"))):
        with pytest.raises(AMQPConnectionError), connected_securely(tls_port(secure), context, external=True):
            pass
    with connected_securely(tls_port(secure), root.context(own), external=True):
        assert len(api.get(f"connections/username/{escaped(user)}")) == 1


@pytest.mark.parametrize(
    ("part", "user"),
    [
        ({"from": "common_name"}, "Zoë"),
        ({"from": "subject_alternative_name", "san_index": 1}, "two.example"),
        ({"from": "subject_alt_name", "san_type": "ip"}, "192.0.2.1"),
        ({"from": "subject_alt_name", "san_type": "other_name"}, "zoe@corp"),
    ],
)
def test_external_logs_in_by_the_configured_part(
    new_node: NewNode, root: Certificate, server: Certificate, part: dict[str, object], user: str
) -> None:
    names = "DNS:one.example, IP:192.0.2.1, DNS:two.example, otherName:1.3.6.1.4.1.311.20.2.3;UTF8:zoe@corp"
    login = [f"ssl_cert_login_{key} = {value}" for key, value in part.items()]
    node = started(new_node, *server.options(root), VERIFY, *EXTERNAL, *login, f"default_user = {user}")
    context = root.context(root.issue("/O=x/CN=Zoë", f"subjectAltName = {names}"))
    with connected_securely(tls_port(node), context, external=True) as connection:
        assert connection.channel().is_open
    assert not is_admitted(node, root.context())
    await_complaint(node, "sent no certificate")


def test_only_the_listed_versions_and_ciphers_are_offered(new_node: NewNode, root: Certificate) -> None:
    suites = ["ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-RSA-AES256-GCM-SHA384"]
    listed = [f"ssl_options.ciphers.{number} = {suite}" for number, suite in enumerate(suites)]
    own = root.issue("/CN=rsa", key=("rsa:2048",)).options(root)
    node = started(new_node, *own, *listed, "ssl_options.versions.1 = tlsv1.2", "ssl_options.honor_cipher_order = true")
    with dial(tls_port(node), root.context()) as link:
        assert link.cipher() == (suites[0], "TLSv1.2", 128)
    newer, other = root.context(), root.context()
    newer.minimum_version = ssl.TLSVersion.TLSv1_3
    other.set_ciphers("ECDHE-RSA-CHACHA20-POLY1305")
    assert not is_admitted(node, newer)
    assert not is_admitted(node, other)


@pytest.mark.parametrize(
    ("purpose", "path", "expected"),
    [("TLS with the HTTP API", "/api/whoami", '"guest"'), ("TLS with metrics", "/metrics", "rabbitmq_")],
)
def test_http_is_served_over_tls(secure: Node, root: Certificate, purpose: str, path: str, expected: str) -> None:
    client = http.client.HTTPSConnection("127.0.0.1", tls_port(secure, purpose), context=root.context())
    with contextlib.closing(client):
        client.request("GET", path, headers=Api("").headers)
        assert expected in client.getresponse().read().decode()


def test_the_health_check_knows_when_certificates_expire(secure: Node) -> None:
    api = Api(secure.http_url())
    assert api.request("GET", "health/checks/certificate-expiration/29/days").status == 200
    assert api.request("GET", "health/checks/certificate-expiration/31/days").status == 503


def test_renewed_files_are_used_once_they_match(new_node: NewNode, root: Certificate) -> None:
    installed, renewed = root.issue("/CN=old"), root.issue("/CN=new")
    node, old = started(new_node, *installed.options(root)), installed.der()
    with connected_securely(tls_port(node), root.context()) as earlier:
        installed.file.write_text(renewed.file.read_text()[:200])
        await_complaint(node, "cut short.*last good")
        shutil.copy(renewed.file, installed.file)
        await_complaint(node, "does not belong.*last good")
        assert presented(tls_port(node), root) == old
        renewed.key.replace(installed.key)
        eventually(lambda: presented(tls_port(node), root) == renewed.der(), "the new certificate")
        assert earlier.channel().is_open


def test_authorities_and_revocations_change_without_a_restart(
    new_node: NewNode, root: Certificate, server: Certificate, tmp_path: Path
) -> None:
    trusted, other, lists = root.followed_by(), Certificate.authority(tmp_path, "other"), tmp_path / "lists"
    lists.mkdir()
    (lists / "a.crl").write_text(root.revocation_list())
    checks = ("ssl_options.crl_check = peer", f"ssl_options.crl_sources.1.path = {lists}")
    node = started(new_node, *server.options(trusted), VERIFY, *checks, "ssl_options.crl_sources.1 = dir")
    stolen, newcomer = root.issue("/CN=stolen"), root.context(other.issue("/CN=newcomer"))
    assert is_admitted(node, root.context(stolen))
    assert not is_admitted(node, newcomer)

    (lists / "a.crl").write_text(root.revocation_list(stolen))
    trusted.file.write_text(root.file.read_text() + other.file.read_text())
    eventually(lambda: not is_admitted(node, newcomer) and node.complaints("no revocation list"), "the new authority")
    eventually(lambda: not is_admitted(node, root.context(stolen)), "the revocation")
    await_complaint(node, "has been revoked")
    (lists / "0badc0de.r0").write_text(other.revocation_list())
    eventually(lambda: is_admitted(node, newcomer), "the new authority's list")


def test_one_file_may_hold_an_encrypted_key_and_a_chain_as_editors_leave_them(
    new_node: NewNode, root: Certificate, tmp_path: Path
) -> None:
    issuer = root.issue("/CN=issuer", AUTHORITY)
    own = issuer.issue("/CN=server")
    key = openssl("pkcs8", "-topk8", "-in", own.key, "-passout", "pass:hunter2")
    text = f"\ufeff{issuer.file.read_text().strip()}{own.file.read_text()}\nBag Attributes\n{key}"
    (tmp_path / "all.pem").write_text(text.replace("\n", " \r\n  "))
    node = started(new_node, f"ssl_options.certfile = {tmp_path}/all.pem", "ssl_options.password = hunter2")
    assert presented(tls_port(node), root) == own.der()
    assert "hunter2" not in node.output()


def test_the_chain_is_completed_from_the_authorities_file(new_node: NewNode, root: Certificate) -> None:
    issuer = root.issue("/CN=issuer", AUTHORITY)
    own = issuer.issue("/CN=server")
    assert presented(tls_port(started(new_node, *own.options(root.followed_by(issuer)))), root) == own.der()


def test_an_unusable_file_stops_the_start_and_is_named(
    new_node: NewNode, root: Certificate, server: Certificate, tmp_path: Path
) -> None:
    encrypt = ("-in", server.key, "-passout", "pass:right")
    for number, (key, contents, cause) in enumerate(
        [
            ("certfile", None, "No such file"),
            ("certfile", server.der(), "no certificate in PEM form"),
            ("cacertfile", b"", "no certificate in PEM form"),
            ("keyfile", server.file.read_bytes(), "no private key"),
            ("keyfile", root.key.read_bytes(), "does not belong to the certificate"),
            ("keyfile", openssl("pkcs8", "-topk8", *encrypt).encode(), "`password` does not decrypt"),
            ("keyfile", openssl("ec", "-aes128", *encrypt).encode(), "openssl pkcs8 -topk8"),
        ]
    ):
        file = tmp_path / f"{number}.pem"
        if contents is not None:
            file.write_bytes(contents)
        others = [line for line in server.options(root) if f".{key} " not in line]
        node = new_node(LISTENER, *others, f"ssl_options.{key} = {file}", "ssl_options.password = hunter2")
        complaint = node.fail_to_start()
        assert f"{file} (`ssl_options.{key}`)" in complaint
        assert cause in complaint
        assert "hunter2" not in complaint
