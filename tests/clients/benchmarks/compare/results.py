"""The figures of all rounds, and the file that they are saved in."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Self

# By name. More is better of those that end in `/s`, and less of the others.
Figures = dict[str, float]

LEVERET, RABBITMQ, TENTH, ONE_SHARD, TWO_SHARDS = "Leveret", "RabbitMQ", "a tenth", "1 shard", "2 shards"

# These show what limits a run, and are neither better nor worse.
BROKER_CORES, GENERATOR_CORES = "broker cores", "generator cores"
STOLEN = "% stolen by host"
DISK_RATE, WRITTEN_PER_BYTE = "disk MB/s", "disk B/delivered B"
RAW_NEW, RAW_RECYCLED = "raw new MB/s", "raw recycled MB/s"
SHARE_OF_NEW, SHARE_OF_RECYCLED = "% of raw new", "% of raw recycled"
DISK = (DISK_RATE, WRITTEN_PER_BYTE, RAW_NEW, RAW_RECYCLED, SHARE_OF_NEW, SHARE_OF_RECYCLED)
LIMITS = (BROKER_CORES, GENERATOR_CORES, STOLEN, *DISK)


@dataclass
class Results:
    seconds: float
    scale: float
    cores: int
    # Each contender's name and version, as it tells its clients.
    products: dict[str, str] = field(default_factory=dict)
    # By workload and contender, an entry for each round.
    rounds: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls(**json.loads(file.read_text()))

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def add(self, workload: str, contender: str, figures: Figures) -> None:
        self.rounds.setdefault(workload, {}).setdefault(contender, []).append(figures)

    def medians(self, workload: str, contender: str) -> Figures:
        """Empty if it did not run."""
        rounds = self.rounds.get(workload, {}).get(contender, [{}])
        return {figure: median(figures[figure] for figures in rounds) for figure in rounds[0]}


def advantage(figure: str, own: float, other: float) -> float:
    """How many times better `own` is."""
    return quotient(own, other) if figure.endswith("/s") else quotient(other, own)


def quotient(dividend: float, divisor: float) -> float:
    # Memory may shrink over a run, which counts as none used.
    return max(dividend, 1e-9) / max(divisor, 1e-9)


def rounded(value: float) -> str:
    """To three digits, which is more than a second run would repeat."""
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
