"""What a broker's process has used of the machine, as the kernel counts it."""

import ctypes
import os
import time
from pathlib import Path

from benchmarks.brokers import Broker

LIBC = ctypes.CDLL(None)
# Shards wake each other by writing this much to an eventfd.
WAKE_UP_BYTES = 8


def cpu_seconds(node: Broker) -> float:
    """From the process's clock, since /proc counts only in hundredths of a second."""
    clock = ctypes.c_int()
    if error := LIBC.clock_getcpuclockid(node.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def stolen_seconds() -> float:
    """For how long the host of a virtual machine has kept a core from running, on average."""
    ticks = int(Path("/proc/stat").read_text().split(maxsplit=9)[8])
    return ticks / os.sysconf("SC_CLK_TCK") / os.sysconf("SC_NPROCESSORS_ONLN")


def resident_bytes(node: Broker) -> int:
    return int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def disk_bytes(node: Broker) -> int:
    return _io_counters(Path(f"/proc/{node.pid}"))["write_bytes"]


def shard_threads(node: Broker) -> list[Path]:
    threads = Path(f"/proc/{node.pid}/task").iterdir()
    return [thread for thread in threads if (thread / "comm").read_text().startswith("shard-")]


def socket_bytes(shard_thread: Path) -> int:
    """A little under what it has written to sockets, and zero if nothing. Its files go through io_uring."""
    counters = _io_counters(shard_thread)
    return counters["wchar"] - WAKE_UP_BYTES * counters["syscw"]


def _io_counters(task: Path) -> dict[str, int]:
    return {name: int(count) for name, count in (line.split(": ") for line in (task / "io").read_text().splitlines())}
