"""Logging in with OAuth 2 tokens."""

import contextlib
import hmac
import time

import pytest
from pika.spec import Connection

from harness.api import Api
from harness.certificates import Certificate, openssl
from harness.client import (
    assert_reply,
    bodies,
    closes_channel,
    closes_connection,
    confirming,
    connected,
    declare,
    drain,
    eventually,
    publish,
    pump,
    unique,
)
from harness.node import Node, serving
from harness.tokens import Provider, SigningKey, encoded, unsigned
from harness.wire import Wire

pytestmark = pytest.mark.leveret_only

BACKENDS = ["auth_backends.1 = oauth2", "auth_backends.2 = internal", "auth_oauth2.resource_server_id = rabbitmq"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {kind: SigningKey(folder, kind) for kind in ("RSA", "P-256", "P-384", "Ed25519")}


@pytest.fixture(scope="module")
def key(keys):
    return keys["P-256"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory, keys, key):
    home = tmp_path_factory.mktemp("oauth")
    rsa = keys["RSA"].private
    openssl("rsa", "-in", rsa, "-RSAPublicKey_out", "-out", home / "pkcs1.pem")
    certificate = openssl("req", "-x509", "-config", "/dev/null", "-key", rsa, "-subj", "/CN=provider")
    (home / "certificate.pem").write_text("\ufeff" + certificate.replace("\n", " \r\n"))
    node = Node(
        home,
        *BACKENDS,
        *[f"auth_oauth2.signing_keys.{each.id} = {each.public}" for each in keys.values()],
        *[f"auth_oauth2.signing_keys.{form} = {home / form}.pem" for form in ("pkcs1", "certificate")],
        f"auth_oauth2.default_key = {key.id}",
        "auth_oauth2.preferred_username_claims.1 = email",
        "auth_oauth2.additional_scopes_key = realm.groups.roles https://example.com/rights",
        "auth_oauth2.scope_aliases.reader = rabbitmq.read:*/*",
        "auth_oauth2.scope_aliases.1.alias = api://operator",
        "auth_oauth2.scope_aliases.1.scope = rabbitmq.tag:monitoring rabbitmq.read:*/*",
        "initial_frame_max = 128KB",
        "log.default.level = debug",
    )
    with serving(node):
        yield node


def assert_accepted(node, token):
    with connected(node.url("", token)) as connection:
        assert connection.is_open


def assert_refused(node, token, cause):
    earlier = len(node.complaints(cause))
    with Wire(node.url()) as wire:
        wire.greet_as("", token)
        assert_reply(wire.expect(Connection.Close), 403, "ACCESS_REFUSED")
    assert len(node.complaints(cause)) > earlier
    assert not [part for part in token.split(".") if len(part) > 20 and part in node.output()]


def bearer(node, token):
    api = Api(node.http_url())
    api.headers = {"authorization": f"Bearer {token}"}
    return api


def test_every_algorithm_and_form_of_key_works(broker, keys):
    for each in keys.values():
        assert_accepted(broker, each.token())
    for algorithm in ("RS384", "RS512", "PS256", "PS384", "PS512"):
        assert_accepted(broker, keys["RSA"].token({"alg": algorithm}))
    for form in ("pkcs1", "certificate"):
        assert_accepted(broker, keys["RSA"].token({"kid": form}))


def test_a_token_may_leave_out_its_key_and_its_end_and_have_other_audiences(broker, key):
    assert_accepted(broker, key.token({"kid": None}, exp=None, aud=["shop", "rabbitmq"]) + "\n")
    assert_accepted(broker, key.token(aud="shop rabbitmq", nbf=time.time() + 5, exp=1e300))


def test_passwords_work_beside_tokens(broker):
    with connected(broker.url()) as connection:
        assert connection.is_open


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": "never"}, "not a number"),
        ({"nbf": 4_000_000_000}, "not valid yet"),
        ({"aud": "rabbitmq-staging"}, "`aud`"),
        ({"aud": None}, "`aud`"),
        ({"padding": "x" * 50_000}, "longer than 64 KiB"),
    ],
)
def test_a_token_for_another_time_or_server_is_refused(broker, key, claims, cause):
    assert_refused(broker, key.token(**claims), cause)


def test_a_token_that_its_key_did_not_sign_is_refused(broker, keys, key, tmp_path):
    header = {"alg": "ES256", "kid": key.id}
    assert_refused(broker, unsigned(header, sub="eve") + "." + key.token().split(".")[2], "signature is wrong")
    assert_refused(broker, SigningKey(tmp_path).token(header), "signature is wrong")
    assert_refused(broker, keys["RSA"].token({"kid": key.id}), "signature is wrong")
    assert_refused(broker, key.token({"kid": "other"}), "not known")
    assert_refused(broker, key.token({"crit": ["b64"]}), "extension")
    assert_refused(broker, unsigned(header | {"alg": "none"}) + ".", "algorithm")
    signed = unsigned(header | {"alg": "HS256"})
    keyed_by_public_key = hmac.digest(key.public.read_bytes(), signed.encode(), "sha256")
    assert_refused(broker, f"{signed}.{encoded(keyed_by_public_key)}", "algorithm")
    for garbage in ("", "..", "a.b.c", "e30.e30", f"e30.{encoded(b'[' * 9000)}.AA"):
        assert_refused(broker, garbage, "not a signed JSON Web Token")


def test_scopes_say_which_names_may_be_used_and_how(broker, key):
    scopes = ["configure:%2F/{sub}-*", "write:%2F/amq.default", "read:*/*-out"]
    token = key.token(scope=[f"rabbitmq.{scope}" for scope in scopes] + ["other.read:*/*", "read:*/*"])
    with connected(broker.url("ignored", token)) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "ada-out"), ["one"], user_id="ada")
        assert bodies(drain(channel, "ada-out")) == ["one"]
        with closes_channel(403, "read access to queue 'ada-in'", "user 'ada'"):
            channel.basic_get(declare(channel, "ada-in"))
        with closes_channel(403, "configure access"):
            declare(connection.channel(), "bob-out")


def test_a_vhost_needs_a_scope(broker, key):
    with Wire(broker.url()) as wire:
        wire.greet_as("", key.token(scope="rabbitmq.read:shop/* rabbitmq.tag:administrator"))
        tune = wire.expect(Connection.Tune)
        wire.send(Connection.TuneOk(tune.channel_max, tune.frame_max, 0), Connection.Open("/"), channel=0)
        assert_reply(wire.expect(Connection.Close), 530, "NOT_ALLOWED")


def test_a_scope_may_narrow_the_topics(broker, key):
    with connected(broker.url("", key.token(scope="rabbitmq.write:*/amq.topic/eu.*"))) as connection:
        channel = confirming(connection)
        channel.basic_publish("amq.topic", "eu.orders", b"")
        with closes_channel(403, "topic 'us.orders'"):
            channel.basic_publish("amq.topic", "us.orders", b"")


@pytest.mark.parametrize(
    "claims",
    [
        {"scope": "openid reader"},
        {"realm": {"groups": [{"roles": ["api://operator"]}, 7]}},
        {"https://example.com/rights": {"rabbitmq": "read:*/*", "other": "write:*/*"}},
        {"authorization": {"permissions": [{"scopes": ["rabbitmq.read:*/*"]}]}},
    ],
)
def test_scopes_come_from_aliases_and_other_claims(broker, key, claims):
    token = key.token(email="ada@example.com", **{"scope": None} | claims)
    with connected(broker.url("", token)) as connection, closes_channel(403, "write access", "'ada@example.com'"):
        confirming(connection).basic_publish("", "anywhere", b"")


def test_tags_open_the_http_api(broker, key):
    monitor = bearer(broker, key.token(scope="api://operator"))
    assert (monitor.get("whoami")["name"], monitor.get("whoami")["tags"]) == ("ada", ["monitoring"])
    assert monitor.request("GET", "users").status == 401
    assert monitor.request("PUT", f"queues/%2F/{unique('queue')}", {}).status == 401
    administrator = key.token(scope="rabbitmq.tag:administrator")
    assert [user["name"] for user in bearer(broker, administrator).get("users")] == ["guest"]
    assert Api(broker.http_url(), "", administrator).get("whoami")["name"] == "ada"
    for useless in (key.token(), key.token(scope="api://operator", exp=1), administrator[:-4] + "AAAA"):
        assert bearer(broker, useless).request("GET", "whoami").status == 401


def test_a_connection_ends_with_its_token_unless_that_is_renewed(broker, key):
    brief = key.token(exp=time.time() + 2)
    with connected(broker.url("", brief)) as renewed, connected(broker.url("", brief)) as neglected:
        renewed.update_secret(key.token(scope="rabbitmq.read:*/*"), "refresh")
        with closes_connection(320, "credential expired"):
            pump(neglected, lambda: False, "the end of the token")
        with closes_channel(403, "configure access"):
            declare(renewed.channel(), unique("queue"))


@pytest.mark.parametrize("claims", [{"sub": "bob"}, {"exp": 1}, {"scope": "rabbitmq.read:shop/*"}])
def test_a_new_token_must_be_valid_for_the_same_user_and_vhost(broker, key, claims):
    with connected(broker.url("", key.token())) as connection, closes_connection(530):
        connection.update_secret(key.token(**claims), "refresh")


def test_keys_are_discovered_and_follow_the_providers(new_node, root, keys, key):
    with Provider(root.issue("/CN=provider")) as provider:
        provider.documents["/realm/.well-known/openid-configuration?app=a1"] = {"jwks_uri": f"{provider.url}/keys"}
        provider.publish(key)
        node = new_node(
            *BACKENDS,
            f"auth_oauth2.issuer = {provider.url}/realm/",
            "auth_oauth2.discovery_endpoint_params.app = a1",
            f"auth_oauth2.https.cacertfile = {root.file}",
        )
        node.start()
        assert_accepted(node, key.token())

        successors = [each for each in keys.values() if each is not key]
        provider.publish(*successors)
        provider.documents["/keys"]["keys"] += [key.jwk() | {"use": "enc"}, {"kty": "oct"}, None]
        for successor in successors:
            assert_accepted(node, successor.token())
        assert provider.requests.count("/keys") == 2

        # The key is withdrawn now. Its holders wait for the provider together, and keep no one else waiting.
        withdrawn, current = key.token(), successors[0].token()
        provider.may_answer.clear()
        with contextlib.ExitStack() as stack:
            wires = [stack.enter_context(Wire(node.url())) for _ in range(20)]
            for wire in wires:
                wire.greet_as("", withdrawn)
            assert_accepted(node, current)
            del provider.documents["/keys"]
            provider.may_answer.set()
            for wire in wires:
                assert_reply(wire.expect(Connection.Close), 403)
        assert provider.requests.count("/keys") <= 4
        assert len(node.complaints("cannot download.*404")) == 1
        assert_accepted(node, current)


@pytest.mark.parametrize("flaw", ["issuer", "name"])
def test_a_key_server_must_prove_who_it_is(new_node, root, key, tmp_path, flaw):
    issuer = Certificate.authority(tmp_path, "stranger") if flaw == "issuer" else root
    name = "DNS:elsewhere.test" if flaw == "name" else "IP:127.0.0.1"
    with Provider(issuer.issue("/CN=provider", f"subjectAltName = {name}")) as provider:
        source = f"auth_oauth2.jwks_uri = {provider.url}/keys"
        node = new_node(*BACKENDS, source, f"auth_oauth2.https.cacertfile = {root.file}")
        node.start()
        eventually(lambda: node.complaints("cannot download.*certificate"), "the warning")
        assert provider.requests == []


def test_checks_can_be_turned_off_and_algorithms_narrowed(new_node, root, keys, key):
    with Provider(root.issue("/CN=provider")) as provider:
        provider.publish(*keys.values())
        node = new_node(
            *BACKENDS[::2],
            f"auth_oauth2.jwks_url = {provider.url}/keys",
            "auth_oauth2.https.verify = verify_none",
            "auth_oauth2.verify_aud = false",
            "auth_oauth2.scope_prefix = ''",
            "auth_oauth2.algorithms.1 = ES256",
        )
        node.start()
        assert_accepted(node, key.token(aud=None, scope="read:*/*"))
        assert_refused(node, keys["RSA"].token(), "algorithm")
        with Wire(node.url()) as wire:
            wire.greet_as("guest", "guest")
            assert_reply(wire.expect(Connection.Close), 403)


def test_an_unusable_key_file_stops_the_start(new_node, key, tmp_path):
    (tmp_path / "cut.pem").write_text(key.public.read_text()[:-30])
    for file, cause in [
        (tmp_path / "absent.pem", "No such file"),
        (tmp_path / "cut.pem", "cut short"),
        (key.private, "no public key"),
        (SigningKey(tmp_path, "RSA-1024").public, "2048"),
    ]:
        complaint = new_node(*BACKENDS, f"auth_oauth2.signing_keys.one = {file}").fail_to_start()
        assert f"`auth_oauth2.signing_keys.one`: {file}" in complaint
        assert cause in complaint
