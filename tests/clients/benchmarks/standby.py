"""What a standby costs its primary, how far it lags over a slow link, and how long a promotion takes."""

import argparse
import contextlib
import functools
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks import usage
from harness.api import Api
from harness.bench import report_of, start_load
from harness.client import declare, publish
from harness.cluster import channel_on
from harness.node import Node
from harness.standby import Sites, catch_up, report

SAMPLE_SECONDS = 0.1
# Where consumers keep up, most messages are gone before they would cross. A stream sends them all.
WORKLOADS = ("quorum", "stream")
# The harness prints what only a failing test needs.
say = functools.partial(print, file=sys.stdout)


def cpu_seconds(nodes: Iterable[Node]) -> float:
    return sum(usage.cpu_seconds(node) for node in nodes if node.pid)


def begin_load(node: Node, kind: str, seconds: int, *options: str) -> subprocess.Popen[bytes]:
    return start_load(node.url(), "--queue-type", kind, "--duration", f"{seconds}s", *options)


def rate_of(load: subprocess.Popen[bytes]) -> float:
    return float(report_of(load)["confirmed"]["messages_per_second"])


def peak(sites: Sites, kind: str, seconds: int) -> tuple[float, float]:
    """The rate, and the share of all the processor time used that went to the standby and its link."""

    def used() -> tuple[float, float]:
        own, children = (sum(os.times()[at : at + 2]) for at in (0, 2))
        far = cpu_seconds(sites.standby.nodes) + own
        return far, far + cpu_seconds(sites.primary.nodes) + children

    before, rate = used(), rate_of(begin_load(sites.a, kind, seconds))
    far, total = (after - earlier for after, earlier in zip(used(), before, strict=True))
    return rate, far / total


def report_cost(sites: Sites, kind: str, seconds: int, rounds: int) -> float:
    """Runs alternate, so that the machine's moods hit both alike. Returns the peak rate with no standby."""
    alone, followed = [], []
    for _ in range(rounds):
        catch_up(sites.b)
        sites.b.stop()
        alone.append(peak(sites, kind, seconds)[0])
        sites.b.start()
        catch_up(sites.b)
        followed.append(peak(sites, kind, seconds))
    [rate, share], base = map(median, zip(*followed, strict=True)), median(alone)
    say(f"{kind}: {base:.0f} messages a second alone (from {min(alone):.0f} to {max(alone):.0f}),", end=" ")
    say(f"{rate:.0f} with a standby, which with its link took {share:.1%} of the processor time;", end=" ")
    say(f"lost beyond that share: {1 - rate / (base * (1 - share)):.1%}")
    return base


def report_lag(sites: Sites, kind: str, seconds: int, rate: float) -> None:
    catch_up(sites.b)
    api, lags = Api(sites.b.http_url()), []
    load = begin_load(sites.a, kind, seconds, "--rate", str(int(rate)))
    while load.poll() is None:
        time.sleep(SAMPLE_SECONDS)
        lags.append(api.get("standby?limit=0")["lag_seconds"])
    say(f"{kind} at {rate_of(load):.0f} a second: lag median {median(lags):.2f} s, worst {max(lags):.2f} s")


def report_promotion(sites: Sites, queues: int) -> None:
    """From the command's start until a client has a confirm."""
    with channel_on(sites.a) as channel:
        for number in range(queues):
            publish(channel, declare(channel, f"q{number}", "quorum"), ["waiting"])
    catch_up(sites.b)
    for node in sites.primary.nodes:
        node.kill()
    began = time.monotonic()
    report(sites.b, "standby", "promote", "--yes")
    with channel_on(sites.b) as channel:
        publish(channel, "q0", ["first"])
    say(f"promotion with {queues} quorum queues: a confirm after {time.monotonic() - began:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/standby", description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="where the nodes keep their data meanwhile")
    parser.add_argument("--standby-dir", help="the same for the standby, if it is not to share the primary's disk")
    parser.add_argument("--nodes", type=int, default=3, help="of the primary; the standby has one")
    parser.add_argument(
        "--seconds", type=int, default=6, help="of each run at the peak; lag is watched for thrice that"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--queues", type=int, default=1000, help="at the promotion")
    options = parser.parse_args()

    with (
        contextlib.redirect_stdout(io.StringIO()),
        tempfile.TemporaryDirectory(dir=options.dir) as home,
        tempfile.TemporaryDirectory(dir=options.standby_dir or options.dir) as far_home,
        Sites(Path(home), (options.nodes, 1), common={}) as sites,
    ):
        sites.b.data_dir = Path(far_home, "data")
        sites.start()
        for kind in WORKLOADS:
            peak_rate = report_cost(sites, kind, options.seconds, options.rounds)
            report_lag(sites, kind, 3 * options.seconds, peak_rate / 2)
        report_promotion(sites, options.queues)


main()
