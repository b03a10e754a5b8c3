import argparse
import os
import resource
import signal
import sys
from pathlib import Path

from benchmarks.compare import chart
from benchmarks.compare.results import Results
from benchmarks.compare.rounds import run_round
from benchmarks.compare.verdict import judge
from benchmarks.compare.workloads import WORKLOADS

DESCRIPTION = "Runs the same workloads on Leveret and RabbitMQ, in turns. Exits 1 if a target is missed."


def parse_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:22}{workload.title}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description=DESCRIPTION,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all, if none is named")
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="the figures are the medians of these")
    parser.add_argument("--seconds", type=float, default=5, metavar="S", help="of load in each run")
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="times the sizes, for a quick look")
    parser.add_argument("--alone", action="store_true", help="without RabbitMQ")
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="where the brokers keep their data meanwhile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every round's figures")
    parser.add_argument("--from", type=Path, metavar="FILE", dest="saved", help="run nothing, and use saved figures")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the headline figures")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]}; there are {', '.join(WORKLOADS)}")
    if min(options.rounds, options.seconds, options.scale) <= 0:
        parser.error("--rounds, --seconds and --scale must be above zero")
    return options


def main() -> None:
    options = parse_options()
    # RabbitMQ runs in a session of its own, and would outlive a death that skips the clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nor does it raise this limit by itself.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    cores = len(os.sched_getaffinity(0))
    results = Results.read(options.saved) if options.saved else Results(options.seconds, options.scale, cores)
    print(f"{results.cores} cores, {results.seconds:g} s a run, at {results.scale:g} times the full sizes")
    missed = []
    for name in options.workloads or (results.rounds if options.saved else WORKLOADS):
        for _ in range(0 if options.saved else options.rounds):
            run_round(name, results, options.dir, alone=options.alone)
        table, misses = judge(name, results)
        print(f"\n{table}")
        missed += misses
        if options.json:
            results.write(options.json)
    if options.chart:
        if drawing := chart.draw(results):
            options.chart.write_text(drawing)
        else:
            missed.append("no chart: it needs a headline workload on both brokers")
    if problems := results.failures + missed:
        sys.exit("\n" + "\n".join(problems))


main()
