"""The files and variables that a pod's spec asks for."""

import os
import re
from pathlib import Path
from typing import Any

from harness.kubernetes.client import Client, decoded
from harness.kubernetes.network import GATEWAY

PROJECTIONS = ("configMap", "secret", "downwardAPI", "serviceAccountToken")


def _field(pod: Any, path: str) -> str:
    if label := re.fullmatch(r"metadata\.labels\['(.*)'\]", path):
        return str(pod["metadata"]["labels"].get(label[1], ""))
    section, key = path.split(".")
    return str(pod[section][key])


def environment(client: Client, pod: Any, container: Any) -> dict[str, str]:
    values = {"KUBERNETES_SERVICE_HOST": GATEWAY, "KUBERNETES_SERVICE_PORT": "443"}
    for variable in container.get("env", []):
        match variable.get("valueFrom"):
            case None:
                value = re.sub(r"\$\((\w+)\)", lambda it: values.get(it[1], it[0]), variable.get("value", ""))
            case {"fieldRef": {"fieldPath": path}}:
                value = _field(pod, path)
            case {"secretKeyRef": {"name": name, "key": key}}:
                value = decoded(client.get(f"secrets/{name}"))[key]
            case other:
                raise NotImplementedError(other)
        values[variable["name"]] = value
    return values


def _files(client: Client, pod: Any, kind: str, source: Any) -> dict[str, str]:
    if kind == "serviceAccountToken":
        return {source["path"]: client.token_of(pod["spec"]["serviceAccountName"])}
    if kind == "downwardAPI":
        return {item["path"]: _field(pod, item["fieldRef"]["fieldPath"]) for item in source["items"]}
    if kind == "secret":
        data = decoded(client.get(f"secrets/{source.get('secretName') or source['name']}"))
    else:
        data = client.get(f"configmaps/{source['name']}")["data"]
    return {item["path"]: data[item["key"]] for item in source["items"]} if "items" in source else data


def prepare(client: Client, pod: Any, volume: Any, folder: Path, host: Path) -> Path:
    """Gives the volume's folder, which is `folder` if it belongs to the pod. `host` stands for the host's root."""
    [(kind, source)] = [(key, value) for key, value in volume.items() if key != "name"]
    group = pod["spec"]["securityContext"].get("fsGroup", 0)
    if kind == "persistentVolumeClaim":
        folder = (
            host.parent / "volumes" / client.get(f"persistentvolumeclaims/{source['claimName']}")["metadata"]["uid"]
        )
    elif kind == "hostPath":
        folder = host / source["path"].lstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    os.chown(folder, 0, group)
    folder.chmod(0o2775)
    if kind == "persistentVolumeClaim":
        (folder / "lost+found").mkdir(mode=0o700, exist_ok=True)
    if kind in ("persistentVolumeClaim", "hostPath", "emptyDir"):
        return folder
    for projection in source["sources"] if kind == "projected" else [{kind: source}]:
        [(kind, details)] = projection.items()
        assert kind in PROJECTIONS, kind
        for path, text in _files(client, pod, kind, details).items():
            # Behind links, as a kubelet lays them out.
            file, link = folder / "..data" / path, folder / Path(path).parts[0]
            if not link.is_symlink():
                link.symlink_to(f"..data/{link.name}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.parent.chmod(0o755)
            file.write_text(text)
            os.chown(file, 0, group)
            file.chmod(source["defaultMode"])
    return folder
