"""The broker's own discovery, against a real API server and with no operator."""

import pytest

from harness.client import unique
from harness.discovery import Fleet, await_saying
from harness.kubernetes.network import GATEWAY, ip, new_address

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

ROUNDS = 20


@pytest.fixture
def namespace(kubernetes):
    name = unique("discovery")
    kubernetes.create("namespaces", name)
    client = kubernetes.within(name)
    client.create("serviceaccounts", "broker")
    return client


def allow_listing(namespace):
    namespace.kubectl("create", "role", "finder", "--verb=list", "--resource=endpointslices.discovery.k8s.io")
    namespace.kubectl(
        "create", "rolebinding", "finder", "--role=finder", f"--serviceaccount={namespace.namespace}:broker"
    )


def looking_in(namespace, service, folder):
    (folder / "token").write_text(namespace.token_of("broker"))
    (folder / "namespace").write_text(namespace.namespace)
    keys = {"host": GATEWAY, "port": 443, "service_name": service, "cert_path": namespace.authority.file}
    keys |= {"token_path": folder / "token", "namespace_path": folder / "namespace"}
    return {"peer_discovery_backend": "k8s"} | {f"k8s.{key}": value for key, value in keys.items()}


def add_endpoint(namespace, service):
    """In a slice of its own, and not ready, like a pod that has yet to find its cluster."""
    address, labels = new_address(), {"kubernetes.io/service-name": service}
    ip(f"address add {address}/32 dev lo")
    endpoints = [{"addresses": [address], "conditions": {"ready": False}}]
    namespace.create(
        "endpointslices", unique(service), metadata={"labels": labels}, addressType="IPv4", endpoints=endpoints
    )
    return address


def test_three_nodes_form_exactly_one_cluster_and_a_fourth_joins(namespace, tmp_path):
    allow_listing(namespace)
    for turn in range(ROUNDS):
        service = f"brokers-{turn}"
        with Fleet(tmp_path / service, looking_in(namespace, service, tmp_path)) as fleet:
            fleet.form_and_grow(lambda _, fleet=fleet, service=service: fleet.add(add_endpoint(namespace, service)))


def test_a_node_without_the_right_says_so_and_waits_for_it(namespace, tmp_path):
    with Fleet(tmp_path, looking_in(namespace, "brokers", tmp_path)) as fleet:
        node = fleet.add(add_endpoint(namespace, "brokers"), hint=1)
        fleet.begin_start()
        await_saying(node, "403")
        assert not node.is_ready()
        allow_listing(namespace)
        fleet.become_one_cluster()
        assert (tmp_path / "token").read_text() not in node.output()
