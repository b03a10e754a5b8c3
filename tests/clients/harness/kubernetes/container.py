"""Becomes a container's process: `python -m harness.kubernetes.container`, with a plan in JSON on standard input.

The process gets its pod's network, a read-only root with its volumes in place, its user and its seccomp profile. It
has no cgroup and no namespace of process ids.
"""

import ctypes
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from harness import seccomp

NEW_MOUNTS, NEW_HOST_NAME, NEW_NETWORK = 0x2_0000, 0x400_0000, 0x4000_0000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
SET_PARENT_DEATH_SIGNAL = 1
PROFILE = "/run/seccomp.json"

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: object) -> None:
    assert result == 0, f"{what}: {os.strerror(ctypes.get_errno())}"


def mount(source: object, target: Path, flags: int, kind: str = "") -> None:
    check(libc.mount(str(source).encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), None), target)


def bind(source: Path, target: Path, is_read_only: bool) -> None:
    (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.touch()
    mount(source, target, BIND | RECURSIVE)
    if is_read_only:
        mount("", target, BIND | REMOUNT | READ_ONLY)


def enter_root(root: Path, mounts: list[tuple[str, str, bool]]) -> None:
    mount("", Path("/"), RECURSIVE | PRIVATE)
    mount("root", root, 0, "tmpfs")
    for folder in map(Path, ["/usr", "/bin", "/lib", "/lib64", "/dev", "/proc", "/sys"]):
        if folder.exists():
            bind(folder, root / folder.name, is_read_only=folder.name not in ("dev", "proc"))
    for source, target, is_read_only in mounts:
        bind(Path(source), root / target.lstrip("/"), is_read_only)
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    (root / "etc/hosts").symlink_to("/run/names/hosts")
    mount("", root, REMOUNT | READ_ONLY)
    os.chroot(root)
    os.chdir("/")


def become(plan: Any) -> None:
    os.umask(0o022)
    with Path(f"/proc/{plan['network']}/ns/net").open("rb") as network:
        check(libc.setns(network.fileno(), NEW_NETWORK), "setns")
    check(libc.unshare(NEW_MOUNTS | NEW_HOST_NAME), "unshare")
    socket.sethostname(plan["host_name"])
    profile = [(plan["profile"], PROFILE, True)] if plan["profile"] else []
    enter_root(Path(plan["root"]), [*plan["mounts"], *profile])
    os.setgroups([plan["group"]])
    os.setgid(plan["group"])
    os.setuid(plan["user"])
    # So that no container outlives a test run that is killed.
    check(libc.prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL), "prctl")
    if profile:
        seccomp.load(Path(PROFILE))
    os.execve(f"/image/{plan['command'][0]}", plan["command"], plan["environment"])


if __name__ == "__main__":
    become(json.load(sys.stdin))
