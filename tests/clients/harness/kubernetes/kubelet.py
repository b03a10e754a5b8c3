"""Stands in for the kubelets of three hosts, and for the DNS and the storage driver that a cluster would have."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.kubernetes.client import POLL_SECONDS, Client
from harness.kubernetes.network import GATEWAY
from harness.kubernetes.pod import Pod

ZONES = ("a", "b", "c")
MAX_PODS = 64


class Kubelet:
    def __init__(self, client: Client, home: Path) -> None:
        self.client = client
        # Every pod so far, the oldest first.
        self.pods: dict[str, Pod] = {}
        self._home, self._threads, self._is_stopping = home, ThreadPoolExecutor(MAX_PODS), threading.Event()
        self._jobs: list[Future[None]] = []
        self._provided: set[str] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        (self._home / "names").mkdir(mode=0o755)
        self._register()
        watching = self._threads.submit(self._watch)
        self._jobs.append(watching)
        try:
            yield
        finally:
            self._is_stopping.set()
            watching.exception()
            for pod in self.pods.values():
                pod.is_abandoned.set()
                pod.is_deleted.set()
            self._threads.shutdown()
            # Journals are preallocated, and would add up.
            shutil.rmtree(self._home / "volumes", ignore_errors=True)
        self.raise_failures()

    def raise_failures(self) -> None:
        for job in self._jobs:
            if job.done():
                job.result()

    def pods_in(self, namespace: str) -> list[Pod]:
        return [pod for pod in list(self.pods.values()) if pod.namespace == namespace]

    def _register(self) -> None:
        room = {"cpu": "64", "memory": "256Gi", "pods": str(MAX_PODS)}
        for zone in ZONES:
            name = f"host-{zone}"
            labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
            status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
            self.client.create("nodes", name, metadata={"labels": labels}, status=status)
        default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
        self.client.create("storageclasses", "local", metadata=default, provisioner="test", allowVolumeExpansion=True)

    def _watch(self) -> None:
        while not self._is_stopping.wait(POLL_SECONDS):
            listed = self.client.items("pods?resourceVersion=0")
            if any("nodeName" not in pod["spec"] for pod in listed):
                self._provide_volumes()
            self._publish_names()
            self._follow({pod["metadata"]["uid"]: pod for pod in listed if "nodeName" in pod["spec"]})

    def _follow(self, scheduled: dict[str, Any]) -> None:
        for uid, seen in scheduled.items():
            if uid not in self.pods:
                self.pods[uid] = Pod(self.client, self._home, seen)
                self._jobs.append(self._threads.submit(self.pods[uid].live))
        for uid, pod in self.pods.items():
            if uid not in scheduled or "deletionTimestamp" in scheduled[uid]["metadata"]:
                pod.is_deleted.set()

    def _provide_volumes(self) -> None:
        for claim in self.client.items("persistentvolumeclaims"):
            uid, wanted = claim["metadata"]["uid"], claim["spec"]
            if uid not in self._provided and wanted["storageClassName"] == "local":
                self._provided.add(uid)
                spec = {
                    "storageClassName": "local",
                    "accessModes": wanted["accessModes"],
                    "capacity": wanted["resources"]["requests"],
                    "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
                    "hostPath": {"path": str(self._home / "volumes" / uid)},
                }
                self.client.create("persistentvolumes", uid, spec=spec)

    def _publish_names(self) -> None:
        lines = ["127.0.0.1 localhost", f"{GATEWAY} kubernetes.default.svc"]
        for part in self.client.items("endpointslices?resourceVersion=0"):
            domain = f"{part['metadata']['labels']['kubernetes.io/service-name']}.{part['metadata']['namespace']}"
            for endpoint in part["endpoints"] or []:
                if "hostname" in endpoint and endpoint["conditions"]["ready"]:
                    lines.append(f"{endpoint['addresses'][0]} {endpoint['hostname']}.{domain}")
        draft = self._home / "names/draft"
        draft.write_text("\n".join([*lines, ""]))
        draft.chmod(0o644)
        draft.replace(draft.with_name("hosts"))
