"""Links whose other end is behind TLS, is RabbitMQ, or is no broker at all."""

import socket

import pytest

from harness.certificates import LISTENER, Certificate, tls_port
from harness.client import bodies, declare, eventually, numbered, publish, subscribe
from harness.rabbitmq import RabbitMQ
from harness.site import site_on

ENDS = {"src_queue": "in", "dest_queue": "out"}


def test_amqps_verifies_the_server_and_can_log_in_by_certificate(near, new_node, tmp_path):
    authority, stranger = Certificate.authority(tmp_path), Certificate.authority(tmp_path, "stranger")
    own, server = authority.issue("/CN=guest"), authority.issue("/CN=far", "subjectAltName = DNS:far.example")
    external = ["auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name"]
    optional = ["ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = false"]
    node = new_node(LISTENER, *server.options(authority), *optional, *external)
    node.start()
    trusting = f"cacertfile={authority.file}&server_name_indication=far.example"
    cases = [
        (f"cacertfile={stranger.file}&server_name_indication=far.example", "terminated", "`cacertfile`"),
        (f"cacertfile={authority.file}", "terminated", "not valid for name"),
        (f"cacertfile={tmp_path}/absent.pem", "terminated", "absent.pem"),
        ("server_name_indication=far.example", "terminated", "`cacertfile`"),
        (trusting, "running", ""),
        (f"cacertfile={authority.file}&server_name_indication=disable", "running", ""),
        ("verify=verify_none", "running", ""),
        (f"{trusting}&certfile={own.file}&keyfile={own.key}&auth_mechanism=external", "running", ""),
    ]
    with site_on(node) as far:
        for query, state, saying in cases:
            near.shovel(dest_uri=f"amqps://127.0.0.1:{tls_port(node)}/{far.vhost}?{query}", **ENDS)
            near.await_links(state, saying=saying)
            if state == "running":
                publish(near.channel, "in", [query])
                eventually(lambda: far.channel.basic_get("out", auto_ack=True)[0])
            near.api.delete(f"shovels/vhost/{near.vhost}/s")
            near.await_links(count=0)


def test_a_server_that_is_no_broker_is_named_and_the_next_uri_is_tried(near, far):
    with socket.create_server(("127.0.0.1", 0)) as server:
        silent = f"amqp://127.0.0.1:{server.getsockname()[1]}?connection_timeout=300"
        near.shovel(dest_uri=silent, reconnect_delay=60, **ENDS)
        with server.accept()[0] as caller:
            caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            near.await_links("terminated", saying="does not speak AMQP")
        near.api.delete(f"shovels/vhost/{near.vhost}/s/restart")
        near.await_links("terminated", saying="no answer within")
        near.shovel(dest_uri=[silent, silent, far.url], **ENDS)
        assert near.await_links()[0]["dest_uri"].endswith(far.vhost)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_every_kind_of_link_works_in_both_directions_with_rabbitmq(node, tmp_path):
    with RabbitMQ(tmp_path / "rabbitmq") as rabbitmq:
        for owner, other in [(node, rabbitmq), (rabbitmq, node)]:
            with site_on(owner) as near, site_on(other) as far:
                for site in (near, far):
                    site.channel.exchange_declare("news", "topic", durable=True)
                    for queue in ["in", "out", "jobs"]:
                        declare(site.channel, queue)
                near.channel.queue_bind(declare(near.channel, "heard"), "news", "a.#")
                near.shovel("pull", src_uri=far.url, reconnect_delay=1, **ENDS)
                near.shovel("push", dest_uri=far.url, reconnect_delay=1, **ENDS)
                near.upstream("far", far.url, reconnect_delay=1)
                near.federate("^(news|jobs)$")
                eventually(lambda: far.api.get(f"exchanges/{far.vhost}/news/bindings/source"))
                for start, exchange, key, end, queue in [
                    (far, "", "in", near, "out"),
                    (near, "", "in", far, "out"),
                    (far, "news", "a.b", near, "heard"),
                    (far, "", "jobs", near, "jobs"),
                ]:
                    publish(start.channel, key, numbered(100), exchange)
                    assert bodies(subscribe(end.channel.connection, queue).take(100)) == numbered(100)
