"""A namespace, and the clusters in it, as a user of the operator sees them."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.api import Api, escaped
from harness.client import unique
from harness.kubernetes.client import Client, decoded, until
from harness.kubernetes.control_plane import controllers
from harness.kubernetes.kubelet import Kubelet
from harness.kubernetes.pod import Pod
from harness.node import REPOSITORY

MANIFESTS = REPOSITORY / "node/deploy/kubernetes"
SYSTEM = "leveret-system"
SMALL_NODE = "shards = 1\njournal.max_size = 32MiB\n"
IRREGULAR_PLURALS = {"Policy": "policies"}


@contextlib.contextmanager
def operator_installed(client: Client, home: Path) -> Iterator[Kubelet]:
    client.kubectl("apply", "--filename", MANIFESTS / "leveret-operator.yaml")
    client.within(SYSTEM).kubectl("set", "env", "deployment/leveret-operator", "LEVERET_RESYNC_SECONDS=2")
    # The garbage collector looks for new kinds when it starts, and after that only twice a minute.
    client.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    # This also renews kubectl's own list of them.
    kinds = len(client.kubectl("get", "customresourcedefinitions", "--output=name").split())
    listing = ("api-resources", "--api-group=leveret.io", "--output=name")
    until(lambda: len(client.kubectl(*listing).split()) == kinds, "the new kinds to be listed")
    kubelet = Kubelet(client, home)
    with controllers(home, client), kubelet.running():
        yield kubelet


class Project:
    """A path is `PLURAL/NAME`."""

    def __init__(self, kubelet: Kubelet) -> None:
        self.name, self._kubelet = unique("project"), kubelet
        strictest = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        kubelet.client.create("namespaces", self.name, metadata=strictest)
        self.client = kubelet.client.within(self.name)

    def close(self) -> None:
        print(self.client.kubectl("get", "leveret,pods"), self.operator_log(), sep="\n")
        for pod in self._kubelet.pods_in(self.name):
            print(f"--- {pod.name}", pod.log.read_text(), sep="\n")
            assert "panicked" not in pod.log.read_text()
            pod.is_abandoned.set()
        for cluster in self.client.items("leveretclusters"):
            self.client.delete(f"leveretclusters/{cluster['metadata']['name']}")
        self._kubelet.client.delete(f"namespaces/{self.name}")
        assert "panicked" not in self.operator_log()
        self._kubelet.raise_failures()

    def operator_log(self) -> str:
        return "".join(pod.log.read_text() for pod in self._kubelet.pods_in(SYSTEM))

    def restart_operator(self) -> None:
        system = self.client.within(SYSTEM)
        [pod] = system.items("pods?labelSelector=app.kubernetes.io/name=leveret-operator")
        system.delete(f"pods/{pod['metadata']['name']}")

    def add(self, kind: str, name: str, /, **spec: Any) -> str:
        plural = IRREGULAR_PLURALS.get(kind, f"{kind.lower()}s")
        self.client.create(
            f"{plural}?fieldValidation=Strict", name, apiVersion="leveret.io/v1beta1", kind=kind, spec=spec
        )
        return f"{plural}/{name}"

    def add_cluster(self, name: str, config: str = "", **spec: Any) -> "Brokers":
        rabbitmq = {"additionalConfig": SMALL_NODE + config} | spec.pop("rabbitmq", {})
        self.add("LeveretCluster", name, rabbitmq=rabbitmq, **spec)
        return Brokers(self, name)

    def secret(self, name: str) -> dict[str, str]:
        return decoded(self.client.get(f"secrets/{name}"))

    def condition(self, path: str, kind: str = "") -> Any:
        """The last one by default. It is empty until the operator has seen the present spec."""
        resource = self.client.get(path)
        conditions = resource.get("status", {}).get("conditions", [])
        current = [it for it in conditions if it["observedGeneration"] == resource["metadata"]["generation"]]
        return next((it for it in reversed(current) if kind in ("", it["type"])), {})

    def await_reason(self, path: str, reason: str = "Success", saying: str = "") -> str:
        """Gives the message."""
        seen: dict[str, str] = {}

        def has_come() -> bool:
            self._kubelet.raise_failures()
            seen.update(self.condition(path))
            return seen.get("reason") == reason and saying in seen["message"]

        try:
            until(has_come, f"{path} to say {reason} {saying}")
        except AssertionError as failure:
            raise AssertionError(f"{failure}; it says {seen}") from None
        return seen["message"]

    def remove(self, path: str) -> None:
        self.client.delete(path)
        until(lambda: self.client.find(path) is None, f"{path} to go")

    def pods_so_far(self) -> list[Pod]:
        return self._kubelet.pods_in(self.name)


class Brokers:
    """One LeveretCluster."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name, self.path = project, name, f"leveretclusters/{name}"

    def change(self, **spec: Any) -> None:
        self.project.client.patch(self.path, spec=spec)

    def await_reason(self, reason: str = "Success", saying: str = "") -> str:
        return self.project.await_reason(self.path, reason, saying)

    def pods(self) -> list[Any]:
        return self.project.client.items(f"pods?labelSelector=app.kubernetes.io/name={self.name}")

    def pod_ids(self) -> list[str]:
        return [pod["metadata"]["uid"] for pod in self.pods()]

    def running_pod(self, ordinal: int) -> Pod:
        return [pod for pod in self.project.pods_so_far() if pod.name == f"{self.name}-server-{ordinal}"][-1]

    def claims(self) -> list[Any]:
        return self.project.client.items(f"persistentvolumeclaims?labelSelector=app.kubernetes.io/name={self.name}")

    def node_name(self, ordinal: int) -> str:
        return f"rabbit@{self.name}-server-{ordinal}.{self.name}-nodes.{self.project.name}"

    def addresses(self) -> list[str]:
        """Those to which the Service would send a client."""
        parts = self.project.client.items(f"endpointslices?labelSelector=kubernetes.io/service-name={self.name}")
        return [it["addresses"][0] for part in parts for it in part["endpoints"] or [] if it["conditions"]["ready"]]

    def address(self) -> str:
        until(self.addresses, f"an endpoint of {self.name}")
        return random.choice(self.addresses())

    def api(self, ordinal: int | None = None) -> Api:
        login = self.project.secret(f"{self.name}-default-user")
        address = self.address() if ordinal is None else self.pods()[ordinal]["status"]["podIP"]
        return Api(f"http://{address}:15672", login["username"], login["password"])

    def entrance(self, secret: str = "", vhost: str = "/") -> "Entrance":
        return Entrance(self, self.project.secret(secret or f"{self.name}-default-user"), vhost)


class Entrance:
    """The Service, for a client that would take a `Node`. Each connection may reach another pod."""

    def __init__(self, brokers: Brokers, login: dict[str, str], vhost: str) -> None:
        self.name, self._brokers, self._vhost = brokers.name, brokers, escaped(vhost)
        self._login = f"{escaped(login['username'])}:{escaped(login['password'])}"

    def url(self) -> str:
        return f"amqp://{self._login}@{self._brokers.address()}:5672/{self._vhost}"
