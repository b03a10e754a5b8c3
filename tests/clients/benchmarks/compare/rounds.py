"""Runs a workload's contenders in turns, so that a change in the machine's speed falls on all of them."""

import sys
from pathlib import Path

from pika.exceptions import AMQPError

from benchmarks.compare import generator
from benchmarks.compare.deployment import deployed
from benchmarks.compare.results import (
    DISK_RATE,
    ONE_SHARD,
    RABBITMQ,
    RAW_NEW,
    RAW_RECYCLED,
    SHARE_OF_NEW,
    SHARE_OF_RECYCLED,
    TENTH,
    TWO_SHARDS,
    Figures,
    Results,
)
from benchmarks.compare.workloads import WORKLOADS, Workload

SHARDS = {ONE_SHARD: 1, TWO_SHARDS: 2}
WARM_UP_SECONDS = 1.0
RAW_DISK_SECONDS = 1.0


def run_round(name: str, results: Results, folder: Path, *, alone: bool) -> None:
    workload = WORKLOADS[name]
    for contender in workload.contenders():
        if alone and contender == RABBITMQ:
            continue
        try:
            figures = _measure(workload, contender, results, folder)
            if workload.write_size and contender not in (RABBITMQ, TENTH):
                figures |= _beside_raw_disk(figures[DISK_RATE], workload.write_size, results, folder)
            results.add(name, contender, figures)
        # The harness asserts that brokers start and stay up. One bad run should not cost all the others.
        except (generator.RunFailed, AssertionError, AMQPError, OSError) as failure:
            results.failures.append(f"{name}: {contender} failed: {failure}")
            print(results.failures[-1], file=sys.stderr)


def _measure(workload: Workload, contender: str, results: Results, folder: Path) -> Figures:
    seconds, scale = results.seconds, results.scale
    if contender == TENTH:
        seconds, scale = (seconds / 10, scale) if isinstance(workload.arguments, str) else (seconds, scale / 10)
    arguments = workload.arguments_at(scale)
    is_leveret, shards = contender != RABBITMQ, SHARDS.get(contender)
    with deployed(folder, is_leveret=is_leveret, nodes=workload.nodes, tls=workload.tls, shards=shards) as deployment:
        if workload.warms_up:
            duration = min(WARM_UP_SECONDS, results.seconds)
            generator.load(deployment, f"{arguments} --duration {duration:f}")
        figures = workload.trial(deployment, arguments, seconds)
        if contender not in results.products:
            results.products[contender] = generator.product(deployment)
        return figures


def _beside_raw_disk(own_rate: float, write_size: str, results: Results, folder: Path) -> Figures:
    new, recycled = generator.raw_disk(folder, write_size, min(RAW_DISK_SECONDS, results.seconds))
    shares = {SHARE_OF_NEW: 100 * own_rate / new, SHARE_OF_RECYCLED: 100 * own_rate / recycled}
    return {RAW_NEW: new, RAW_RECYCLED: recycled} | shares
