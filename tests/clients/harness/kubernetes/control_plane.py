"""The real control plane, with RBAC and Pod Security admission on. Only its controllers that need kubelets are off."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from harness.certificates import Certificate
from harness.cluster import new_secret
from harness.discovery import running
from harness.kubernetes.client import PROGRAMS, Client, RefusalError, until
from harness.kubernetes.network import GATEWAY

ETCD, ETCD_PEERS = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
CONTROLLERS = """daemonset deployment disruption endpointslice garbagecollector namespace persistentvolume-binder
    pv-protection pvc-protection replicaset root-ca-cert-publisher serviceaccount statefulset"""


def _answers(client: Client) -> bool:
    try:
        return client.find("namespaces/default") is not None
    except (OSError, RefusalError):
        return False


@contextlib.contextmanager
def api_server(home: Path) -> Iterator[Client]:
    authority, token = Certificate.authority(home), new_secret()
    own = authority.issue("/CN=kubernetes", f"subjectAltName = IP:{GATEWAY}, DNS:kubernetes.default.svc")
    (home / "tokens.csv").write_text(f"{token},owner,1,system:masters\n")
    server = {"server": f"https://{GATEWAY}", "certificate-authority": str(authority.file)}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "owner", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "owner"}}],
        "current-context": "test",
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    etcd = [
        PROGRAMS / "etcd",
        f"--data-dir={home / 'etcd'}",
        f"--listen-client-urls={ETCD}",
        f"--advertise-client-urls={ETCD}",
        f"--listen-peer-urls={ETCD_PEERS}",
        "--unsafe-no-fsync",
    ]
    api = [
        PROGRAMS / "kube-apiserver",
        f"--etcd-servers={ETCD}",
        f"--bind-address={GATEWAY}",
        f"--advertise-address={GATEWAY}",
        "--secure-port=443",
        f"--tls-cert-file={own.file}",
        f"--tls-private-key-file={own.key}",
        f"--token-auth-file={home / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={own.file}",
        f"--service-account-signing-key-file={own.key}",
        "--service-cluster-ip-range=10.78.0.0/16",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--disable-admission-plugins=TaintNodesByCondition",
        "--feature-gates=PodTopologyLabelsAdmission=true",
    ]
    with running(etcd, home / "etcd.log"), running(api, home / "api-server.log") as process:
        client = Client(home / "kubeconfig", authority, token)
        until(lambda: process.poll() is not None or _answers(client), "the API server")
        assert process.poll() is None, (home / "api-server.log").read_text()
        yield client


@contextlib.contextmanager
def controllers(home: Path, client: Client) -> Iterator[None]:
    common = [f"--kubeconfig={client.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    chosen = [f"--controllers={','.join(CONTROLLERS.split())}", f"--root-ca-file={client.authority.file}"]
    # Otherwise it makes a folder under /usr.
    plugins = f"--flex-volume-plugin-dir={home / 'plugins'}"
    with (
        running([PROGRAMS / "kube-controller-manager", *common, *chosen, plugins], home / "controllers.log"),
        running([PROGRAMS / "kube-scheduler", *common], home / "scheduler.log"),
    ):
        yield
