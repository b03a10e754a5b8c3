"""Fixtures. Behaviour tests share one broker, named by AMQP_URL or started here; the others ask for `new_node`."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection

from harness.api import Api
from harness.certificates import Certificate
from harness.client import confirming, connected, declare, unique
from harness.cluster import Cluster
from harness.disk import LoopDisk
from harness.kubernetes.client import Client
from harness.kubernetes.control_plane import api_server
from harness.kubernetes.kubelet import Kubelet
from harness.kubernetes.network import private_network
from harness.kubernetes.project import Project, operator_installed
from harness.node import Node, retire, serving
from harness.rabbitmq import RabbitMQ
from harness.site import Site, site_on
from harness.standby import Sites
from harness.wire import Wire

OTHER_BROKER_URL = os.environ.get("AMQP_URL")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if OTHER_BROKER_URL and item.get_closest_marker("leveret_only"):
        pytest.skip("Leveret differs from RabbitMQ here")


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    if OTHER_BROKER_URL:
        pytest.skip("needs the node behind the URL")
    with serving(Node(tmp_path_factory.mktemp("shared-node"))) as node:
        yield node


@pytest.fixture(scope="session")
def url(request: pytest.FixtureRequest) -> str:
    return OTHER_BROKER_URL or str(request.getfixturevalue("shared_node").url())


@pytest.fixture
def new_disk(tmp_path: Path) -> Iterator[Callable[[int], LoopDisk]]:
    """Makes a file system of so many MiB. Ask for it before `new_node`, so that it outlives the nodes on it."""
    with contextlib.ExitStack() as cleanup:

        def make(mib: int) -> LoopDisk:
            disk = LoopDisk(tmp_path, mib)
            cleanup.callback(disk.remove)
            return disk

        yield make


@pytest.fixture
def new_node(tmp_path: Path) -> Iterator[Callable[..., Node]]:
    """Makes nodes, not yet started, from lines of configuration."""
    if OTHER_BROKER_URL:
        pytest.skip("needs a node of its own")
    with contextlib.ExitStack() as cleanup:

        def make(*config: str, data_dir: Path | None = None) -> Node:
            node = Node(tmp_path / unique("node"), *config, data_dir=data_dir)
            cleanup.callback(retire, node)
            return node

        yield make


@pytest.fixture
def node(new_node: Callable[..., Node]) -> Node:
    """A running node of the test's own, with the default configuration."""
    node = new_node()
    node.start()
    return node


@pytest.fixture(params=["stop", "kill"])
def restart(request: pytest.FixtureRequest, node: Node) -> Callable[..., None]:
    """Runs the test once with a clean stop of `node` and once with SIGKILL."""

    def run(down_seconds: float = 0) -> None:
        getattr(node, request.param)()
        time.sleep(down_seconds)
        node.start()

    return run


@pytest.fixture
def new_cluster(tmp_path: Path) -> Iterator[Callable[..., Cluster]]:
    """Makes clusters, not yet started."""
    if OTHER_BROKER_URL:
        pytest.skip("needs nodes of its own")
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(Cluster(tmp_path / unique("cluster"), **options))


@pytest.fixture
def new_sites(tmp_path: Path) -> Iterator[Callable[..., Sites]]:
    """Makes a primary and a standby, not yet started."""
    if OTHER_BROKER_URL:
        pytest.skip("needs nodes of its own")
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(Sites(tmp_path / unique("sites"), **options))


@pytest.fixture(scope="module")
def module_cluster(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    if OTHER_BROKER_URL:
        pytest.skip("needs nodes of its own")
    with Cluster(tmp_path_factory.mktemp("cluster"), **getattr(request.module, "CLUSTER", {})) as cluster:
        yield cluster


@pytest.fixture
def cluster(module_cluster: Cluster) -> Iterator[Cluster]:
    """Three running nodes, shared by the module's tests. Its `CLUSTER`, if it has one, holds their options."""
    try:
        module_cluster.restore()
        yield module_cluster
    finally:
        module_cluster.print_output()


@pytest.fixture
def connection(url: str) -> Iterator[BlockingConnection]:
    with connected(url) as connection:
        yield connection


@pytest.fixture
def channel(connection: BlockingConnection) -> BlockingChannel:
    """In confirm mode."""
    return confirming(connection)


@pytest.fixture
def wire(url: str) -> Iterator[Wire]:
    with Wire.opened(url) as wire:
        yield wire


@pytest.fixture
def name(url: str) -> Iterator[Callable[[], str]]:
    """Makes fresh names. Any queue or exchange that bears one is deleted after the test."""
    names: list[str] = []

    def make() -> str:
        names.append(unique("test"))
        return names[-1]

    yield make
    with connected(url) as connection:
        channel = connection.channel()
        for used in names:
            channel.queue_delete(used)
            channel.exchange_delete(used)


@pytest.fixture
def new_queue(channel: BlockingChannel, name: Callable[[], str]) -> Callable[..., str]:
    """Declares durable queues of a given type, classic by default, with features as `declare` takes them."""
    return lambda queue_type="classic", **features: declare(channel, name(), queue_type, **features)


@pytest.fixture
def new_exchange(channel: BlockingChannel, name: Callable[[], str]) -> Callable[..., str]:
    def make(exchange_type: str = "direct", **options: Any) -> str:
        exchange = name()
        channel.exchange_declare(exchange, exchange_type, **options)
        return exchange

    return make


@pytest.fixture(params=["classic", "quorum"])
def queue_type(request: pytest.FixtureRequest) -> str:
    """Runs the test once on each type of queue that gives its messages away."""
    return str(request.param)


@pytest.fixture
def queue(queue_type: str, new_queue: Callable[..., str]) -> str:
    return new_queue(queue_type)


@pytest.fixture
def target(new_queue: Callable[..., str]) -> str:
    """A classic queue for what leaves the queue or exchange under test."""
    return new_queue()


@pytest.fixture
def api(shared_node: Node) -> Api:
    """The shared node's HTTP API, as an administrator."""
    return Api(shared_node.http_url())


@pytest.fixture
def vhost(api: Api) -> Iterator[str]:
    """A vhost of the test's own on the shared node. Its name needs no escaping."""
    name = unique("vhost")
    api.put(f"vhosts/{name}")
    yield name
    api.request("DELETE", f"vhosts/{name}")


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Certificate:
    """A certificate authority."""
    return Certificate.authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def near(shared_node: Node) -> Iterator[Site]:
    """Where a test defines its links."""
    with site_on(shared_node) as site:
        yield site


@pytest.fixture
def far(shared_node: Node) -> Iterator[Site]:
    """For their other end."""
    with site_on(shared_node) as site:
        yield site


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Client]:
    """An API server. From here on, the tests run in a network of their own."""
    with private_network(), api_server(tmp_path_factory.mktemp("control-plane")) as client:
        yield client


@pytest.fixture(scope="session")
def kubelet(kubernetes: Client, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubelet]:
    """The rest of Kubernetes, with the operator installed."""
    with operator_installed(kubernetes, tmp_path_factory.mktemp("kubelet")) as kubelet:
        yield kubelet


@pytest.fixture
def project(kubelet: Kubelet) -> Iterator[Project]:
    with contextlib.closing(Project(kubelet)) as project:
        yield project


@pytest.fixture(scope="session", params=["leveret", pytest.param("rabbitmq", marks=pytest.mark.slow)])
def stream_broker(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Node | RabbitMQ]:
    """Runs the test on the shared node, and among the slow tests on RabbitMQ 4.2 too."""
    if request.param == "leveret":
        yield request.getfixturevalue("shared_node")
    else:
        with RabbitMQ(tmp_path_factory.mktemp("streams") / "rabbitmq", from_conda=True, streams=True) as broker:
            yield broker
