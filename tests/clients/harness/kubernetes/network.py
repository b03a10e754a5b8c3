"""A private network. The API server takes no loopback address for a pod's, and every pod wants the same ports."""

import contextlib
import ctypes
import itertools
import os
import subprocess
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path

from harness.client import eventually

GATEWAY = "10.77.0.1"
NEW_NETWORK = 0x4000_0000

_libc = ctypes.CDLL(None, use_errno=True)
_numbers = itertools.count(1)


def ip(*commands: str, inside: int | None = None) -> None:
    entering = ["nsenter", "--net", f"--target={inside}"] if inside else []
    subprocess.run([*entering, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def new_address() -> str:
    return str(IPv4Address(GATEWAY) + next(_numbers))


@contextlib.contextmanager
def private_network() -> Iterator[None]:
    """For this thread, and the threads and processes that it starts."""
    with Path("/proc/thread-self/ns/net").open("rb") as outside:
        assert _libc.unshare(NEW_NETWORK) == 0, f"cannot make a network: {os.strerror(ctypes.get_errno())}"
        try:
            # Without an address of its own, a bridge takes that of a port, and changes it as pods come and go.
            ip("link set lo up", "link add name pods address 02:00:00:00:00:01 type bridge")
            ip(f"address add {GATEWAY}/16 dev pods", "link set pods up")
            yield
        finally:
            assert _libc.setns(outside.fileno(), NEW_NETWORK) == 0


@contextlib.contextmanager
def pod_network() -> Iterator[tuple[str, int]]:
    """Yields an address that no pod has had, and the id of a process that holds its namespace."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        own, address, link = Path("/proc/thread-self/ns/net").readlink(), new_address(), f"pod{holder.pid}"
        eventually(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != own, "a pod's namespace")
        ip(f"link add name {link} type veth peer name eth0 netns {holder.pid}", f"link set {link} master pods up")
        ip("link set lo up", f"address add {address}/16 dev eth0", "link set eth0 up", inside=holder.pid)
        yield address, holder.pid
