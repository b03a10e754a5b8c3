"""One pod's life: its container's starts, its readiness probe, its hook and its stop."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.kubernetes import volumes
from harness.kubernetes.client import POLL_SECONDS, Client, RefusalError
from harness.kubernetes.network import pod_network
from harness.node import REPOSITORY, binary

BACK_OFF_SECONDS = 2.0
OPERATOR = Path(os.environ.get("LEVERET_OPERATOR", REPOSITORY / "node/operator/target/debug/leveret-operator"))
# The ENTRYPOINT and CMD of each image, whatever its tag. No other can be pulled.
IMAGES = {"leveret": (["leveret"], ["serve"]), "leveret-operator": (["leveret-operator"], ["run"])}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Pod:
    def __init__(self, client: Client, home: Path, seen: Any) -> None:
        metadata = seen["metadata"]
        self.name, self.namespace, self.uid = metadata["name"], metadata["namespace"], metadata["uid"]
        self.is_deleted, self.is_abandoned = threading.Event(), threading.Event()
        # While this is set the container does not run, as if it kept crashing.
        self.is_held_down = False
        self._client, self._seen, self._home = client.within(self.namespace), seen, home
        self._folder, self._host = home / "pods" / self.uid, home / seen["spec"]["nodeName"]
        [self._container] = seen["spec"]["containers"]
        self._address, self._network = "", 0
        (self._folder / "root").mkdir(parents=True)
        self.log = self._folder / "log"
        self.log.touch()

    def live(self) -> None:
        with pod_network() as (self._address, self._network):
            self._report({"waiting": {"reason": "ContainerCreating"}})
            while not self.is_deleted.is_set():
                self._report({"waiting": {"reason": self._run_container()}})
                self.is_deleted.wait(BACK_OFF_SECONDS)
        with contextlib.suppress(RefusalError):
            self._client.delete(f"pods/{self.name}", gracePeriodSeconds=0, preconditions={"uid": self.uid})

    def _run_container(self) -> str:
        """Gives the reason why it does not run."""
        image = IMAGES.get(self._container["image"].split(":")[0])
        if not image or self.is_held_down:
            return "CrashLoopBackOff" if image else "ImagePullBackOff"
        try:
            plan = self._plan()
        except (RefusalError, FileNotFoundError) as missing:
            print(f"pod {self.name} waits: {missing}")
            return "ContainerCreating"
        process = self._start(plan, self._container.get("command", image[0]) + self._container.get("args", image[1]))
        try:
            self._watch(process)
            if process.poll() is None and not self.is_held_down and not self.is_abandoned.is_set():
                self._stop(process, plan)
        finally:
            process.kill()
            process.wait()
        return "CrashLoopBackOff"

    def _plan(self) -> dict[str, Any]:
        spec = self._seen["spec"]
        security = spec["securityContext"] | self._container["securityContext"]
        name = security["seccompProfile"].get("localhostProfile")
        profile = name and str((self._host / "var/lib/kubelet/seccomp" / name).resolve(strict=True))
        folders = {
            volume["name"]: volumes.prepare(self._client, self._seen, volume, self._folder / volume["name"], self._host)
            for volume in spec["volumes"]
        }
        program = OPERATOR if self._container["image"].startswith("leveret-operator") else binary()
        mounts = [
            (str(folders[it["name"]]), it["mountPath"], "readOnly" in it) for it in self._container["volumeMounts"]
        ]
        mounts.append((str(program), f"/image/{self._container['image'].split(':')[0]}", True))
        return {
            "network": self._network,
            "host_name": self.name,
            "root": str(self._folder / "root"),
            "mounts": [*mounts, (str(self._home / "names"), "/run/names", True)],
            "user": security["runAsUser"],
            "group": security["runAsGroup"],
            "profile": profile,
            "environment": volumes.environment(self._client, self._seen, self._container),
        }

    def _start(self, plan: dict[str, Any], command: list[str]) -> subprocess.Popen[bytes]:
        runtime = [sys.executable, "-m", "harness.kubernetes.container"]
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                runtime, cwd=REPOSITORY / "tests/clients", stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        assert process.stdin
        with process.stdin:
            process.stdin.write(json.dumps(plan | {"command": command}).encode())
        return process

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        probe, state = self._container.get("readinessProbe"), {"running": {"startedAt": _now()}}
        is_ready, failures, next_probe = probe is None, 0, 0.0
        self._report(state, is_ready)
        while process.poll() is None and not self.is_held_down and not self.is_deleted.wait(POLL_SECONDS):
            if probe and time.monotonic() >= next_probe:
                failures = 0 if self._passes(probe) else failures + 1
                # Sooner than a kubelet while the pod is not ready, which only saves time.
                next_probe = time.monotonic() + (probe["periodSeconds"] if is_ready else 0)
                if failures >= probe["failureThreshold"] if is_ready else failures == 0:
                    is_ready = not is_ready
                    self._report(state, is_ready)

    def _passes(self, probe: Any) -> bool:
        request, seconds = probe["httpGet"], probe["timeoutSeconds"]
        connection = http.client.HTTPConnection(self._address, request["port"], seconds)
        if request["scheme"] == "HTTPS":
            # A kubelet verifies nothing either.
            anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(self._address, request["port"], timeout=seconds, context=anyone)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", request["path"])
            return connection.getresponse().status < 400
        return False

    def _stop(self, process: subprocess.Popen[bytes], plan: dict[str, Any]) -> None:
        grace_seconds = self._seen["spec"]["terminationGracePeriodSeconds"]
        if hook := self._container.get("lifecycle", {}).get("preStop"):
            status = self._start(plan, hook["exec"]["command"]).wait(grace_seconds)
            with self.log.open("a") as log:
                print(f"the preStop hook ended with status {status}", file=log)
        process.terminate()
        process.wait(grace_seconds)

    def _report(self, state: Any, is_ready: bool = False) -> None:
        container = {key: self._container[key] for key in ("name", "image")}
        status = {
            "phase": "Running" if "running" in state else "Pending",
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": _now()}],
            "containerStatuses": [container | {"state": state, "ready": is_ready, "restartCount": 0, "imageID": ""}],
        }
        try:
            self._client.patch(f"pods/{self.name}/status", metadata={"uid": self.uid}, status=status)
        except RefusalError:
            successor = self._client.find(f"pods/{self.name}")
            if successor and successor["metadata"]["uid"] == self.uid:
                raise
