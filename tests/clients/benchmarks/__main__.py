import argparse
import tempfile
from pathlib import Path

from benchmarks import many_queues, steady_load
from harness.cluster import Cluster


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/cluster")
    parser.add_argument("--dir", default="/var/tmp", help="where the nodes keep their data meanwhile")
    benchmarks = parser.add_subparsers(dest="benchmark", required=True)
    many = benchmarks.add_parser("many-queues", help=many_queues.__doc__)
    many.add_argument("--queues", type=int, default=5000)
    many.add_argument("--busy", type=int, default=100)
    steady = benchmarks.add_parser("steady-load", help=steady_load.__doc__)
    steady.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.dir) as home, Cluster(Path(home), common={}) as cluster:
        cluster.start()
        if options.benchmark == "many-queues":
            many_queues.run(cluster, options.queues, options.busy)
        else:
            steady_load.run(cluster, options.seconds)


main()
