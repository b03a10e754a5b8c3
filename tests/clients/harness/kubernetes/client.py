"""The API server, as the owner of the whole Kubernetes cluster."""

import base64
import contextlib
import http.client
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import PATIENCE_SECONDS
from harness.certificates import Certificate
from harness.kubernetes.network import GATEWAY
from harness.node import REPOSITORY

PROGRAMS = REPOSITORY / "target/conda/kubernetes/bin"
POLL_SECONDS = 0.2
# A roll is many starts and stops.
LONG_PATIENCE_SECONDS = 5 * PATIENCE_SECONDS
CORE = "configmaps namespaces nodes persistentvolumeclaims persistentvolumes pods secrets serviceaccounts services"
ROOTS = dict.fromkeys(CORE.split(), "/api/v1") | {
    "endpointslices": "/apis/discovery.k8s.io/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "statefulsets": "/apis/apps/v1",
    "storageclasses": "/apis/storage.k8s.io/v1",
}


class RefusalError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


def until(condition: Callable[[], object], what: str, seconds: float = LONG_PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL_SECONDS)


def decoded(secret: Any) -> dict[str, str]:
    return {key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()}


class Client:
    """A path is `PLURAL[/NAME[/SUBRESOURCE]]`, in the client's namespace if it has one."""

    def __init__(self, kubeconfig: Path, authority: Certificate, token: str, namespace: str = "") -> None:
        self.kubeconfig, self.authority, self.namespace = kubeconfig, authority, namespace
        self._token, self._context = token, authority.context()

    def within(self, namespace: str) -> "Client":
        return Client(self.kubeconfig, self.authority, self._token, namespace)

    def request(self, method: str, path: str, body: Any = None) -> Any:
        root = ROOTS.get(path.split("/")[0].split("?")[0], "/apis/leveret.io/v1beta1")
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        kind = patch if method == "PATCH" else "application/json"
        headers = {"authorization": f"Bearer {self._token}", "content-type": kind}
        connection = http.client.HTTPSConnection(GATEWAY, timeout=PATIENCE_SECONDS, context=self._context)
        with contextlib.closing(connection):
            connection.request(method, f"{root}{scope}/{path}", None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.status >= 300:
            raise RefusalError(reply.status, text)
        return json.loads(text)

    def find(self, path: str) -> Any:
        try:
            return self.get(path)
        except RefusalError as refusal:
            if refusal.status != 404:
                raise
            return None

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def items(self, plural: str) -> list[Any]:
        return list(self.get(plural)["items"])

    def create(self, path: str, name: str, **fields: Any) -> Any:
        return self.request("POST", path, {**fields, "metadata": {"name": name, **fields.get("metadata", {})}})

    def patch(self, path: str, **fields: Any) -> Any:
        return self.request("PATCH", path, fields)

    def replace_spec(self, path: str, spec: Any) -> None:
        self.request("PATCH", path, [{"op": "replace", "path": "/spec", "value": spec}])

    def delete(self, path: str, **options: Any) -> None:
        self.request("DELETE", path, options)

    def token_of(self, account: str) -> str:
        return str(self.request("POST", f"serviceaccounts/{account}/token", {"spec": {}})["status"]["token"])

    def kubectl(self, *arguments: object, stdin: str = "", check: bool = True) -> str:
        place = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent / 'cache'}"]
        command = [PROGRAMS / "kubectl", *place, f"--namespace={self.namespace}", *arguments]
        done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout
