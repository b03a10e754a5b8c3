"""The configuration file, the first user, and the lock on the data directory."""

from pika.spec import Connection

from harness.client import assert_reply, bodies, closes_channel, confirming, connected, declare, drain, publish
from harness.wire import Wire

PASSWORD = "correct-horse-7f3a"


def assert_login_refused(node, user, password):
    with Wire(node.url()) as wire:
        wire.greet_as(user, password)
        assert_reply(wire.expect(Connection.Close), 403, "ACCESS_REFUSED")


def test_a_misspelt_key_is_an_error_with_its_line_and_a_suggestion(new_node):
    node = new_node("# line 1 is the listener", "", "defualt_vhost = shop")
    complaint = node.fail_to_start()
    for part in ("line 4", "defualt_vhost", "default_vhost"):
        assert part in complaint


def test_a_second_process_is_refused_the_data_directory(node, new_node):
    with connected(node.url()) as connection:
        channel = confirming(connection)
        publish(channel, declare(channel, "work"), ["before"])
        complaint = new_node(data_dir=node.data_dir).fail_to_start()
        assert str(node.data_dir) in complaint
        assert "in use" in complaint
        publish(channel, "work", ["after"])
    node.kill()
    node.start()
    with connected(node.url()) as connection:
        assert bodies(drain(connection.channel(), "work")) == ["before", "after"]


def test_the_configured_user_and_vhost_replace_guest_and_slash(new_node):
    node = new_node("default_user = alice", f"default_pass = {PASSWORD}", "default_vhost = shop")
    node.start()
    with connected(node.url("alice", PASSWORD, "shop")) as connection, closes_channel(404, "in vhost 'shop'"):
        connection.channel().basic_get("absent")
    assert_login_refused(node, "guest", "guest")
    with Wire(node.url()) as wire:
        wire.greet_as("alice", PASSWORD)
        tune = wire.expect(Connection.Tune)
        wire.send(Connection.TuneOk(tune.channel_max, tune.frame_max, 0), Connection.Open("/"), channel=0)
        assert_reply(wire.expect(Connection.Close), 530, "NOT_ALLOWED")


def test_no_password_reaches_the_logs_or_the_data_directory(new_node):
    mistyped, refreshed = "mistyped-horse-91c2", "refreshed-horse-55d0"
    node = new_node("default_user = alice", f"default_pass = {PASSWORD}")
    for end in (node.kill, node.stop):
        node.start()
        with connected(node.url("alice", PASSWORD)) as connection:
            connection.update_secret(refreshed, "routine refresh")
        assert_login_refused(node, "alice", mistyped)
        end()
        files = [path for path in node.data_dir.rglob("*") if path.is_file()]
        assert files
        for path in [None, *files]:
            written = path.read_bytes() if path else node.output().encode()
            leaked = [password for password in (PASSWORD, mistyped, refreshed) if password.encode() in written]
            assert not leaked, f"found in {path or 'the logs'}"
