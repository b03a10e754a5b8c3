"""Nodes that may use 512 MiB each."""

import contextlib
import itertools
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from harness.cluster import Cluster
from harness.node import Node

CAP_MIB = 512
_CGROUPS = Path("/sys/fs/cgroup")
_serials = itertools.count()


def _own_cgroup() -> tuple[Path, str]:
    """With the name of the file that holds a limit."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {controllers: path.lstrip("/") for _, controllers, path in (line.split(":", 2) for line in lines)}
    if "memory" in groups:
        return _CGROUPS / "memory" / groups["memory"], "memory.limit_in_bytes"
    return _CGROUPS / groups.get("", ""), "memory.max"


def _cap(node: Node, cleanup: contextlib.ExitStack) -> None:
    parent, limit_file = _own_cgroup()
    group = parent / f"leveret-abuse-{os.getpid()}-{next(_serials)}"
    try:
        group.mkdir()
        cleanup.callback(group.rmdir)
        (group / limit_file).write_text(str(CAP_MIB << 20))
    except OSError as error:
        print(f"  no cgroup ({error}): the node is only told of the cap, and judged by its peak resident memory")
        node.config.append(f"total_memory_available_override_value = {CAP_MIB}MiB")
    else:
        node.launcher = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]


def _socket_bytes(ports: set[int]) -> int:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    queues = (row[4] for row in rows if int(row[1].split(":")[1], 16) in ports)
    return sum(int(size, 16) for pair in queues for size in pair.split(":"))


@contextlib.contextmanager
def _watched(node: Node) -> Iterator[None]:
    ports = {int(node.url().rsplit(":", 1)[1].split("/")[0]), node.stream_port()}
    is_over, socket_bytes = threading.Event(), [0]

    def watch() -> None:
        while not is_over.wait(1):
            socket_bytes.append(_socket_bytes(ports))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
        assert node.running, f"{node.name} has died"
        peak_mib, alarms = node.resident_mib(peak=True), len(node.complaints("low on memory: .* in use"))
        print(
            f"  {node.name}: {peak_mib} MiB resident at the peak, {max(socket_bytes) >> 20} MiB in sockets;"
            f" {alarms} memory alarms, {len(node.complaints('others wait'))} stalled clients closed"
        )
    assert peak_mib <= CAP_MIB, f"{node.name} has passed the cap"


@contextlib.contextmanager
def capped_nodes(folder: str, count: int) -> Iterator[list[Node]]:
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        cluster = Cluster(home, [{}] * count, common={}) if count > 1 else None
        nodes = cluster.nodes if cluster else [Node(home)]
        for node in nodes:
            _cap(node, cleanup)
            cleanup.callback(node.close)
            node.begin_start()
        for node in nodes:
            node.finish_start()
        for node in nodes:
            cleanup.enter_context(_watched(node))
        yield nodes
