"""Runs `leveret bench`, and reads its report."""

import json
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.compare.deployment import Deployment
from harness.node import binary

Report = dict[str, Any]
# A broker that is merely slow is to be measured, not given up on.
STALL_TIMEOUT = "120s"


class RunFailed(Exception):
    pass


def load(deployment: Deployment, arguments: str) -> Report:
    return _bench(*arguments.split(), *deployment.address_flags, "--stall-timeout", STALL_TIMEOUT)


def product(deployment: Deployment) -> str:
    return str(load(deployment, "churn connections --cycles 1")["broker"]["product"])


def raw_disk(folder: Path, write_size: str, seconds: float) -> tuple[float, float]:
    """Megabytes a second, in direct and synchronous writes: to a new file, and over what was written before."""
    shape = f"--sizes {write_size} --batches 1 --logs 1 --duration {seconds:f}"
    [raw] = _bench("storage", "--raw-only", "--dir", str(folder), *shape.split())["raw"]
    return raw["write_new"]["megabytes_per_second"], raw["write_recycled"]["megabytes_per_second"]


def _bench(*arguments: str) -> Report:
    command = [str(binary()), "bench", *arguments, "--json", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RunFailed(done.stderr.strip() or f"the generator ended with status {done.returncode}")
    report: Report = json.loads(done.stdout)
    return report
