"""Ratios, growth and missed targets, as text."""

from benchmarks.compare.results import DISK, LIMITS, TENTH, Results, advantage, quotient, rounded
from benchmarks.compare.workloads import WORKLOADS

# A unit of work may cost this much more at full size than at a tenth. It is for noise: a cost that grew with the size
# would be ten times as high.
MAX_GROWTH = 1.25


def judge(name: str, results: Results) -> tuple[str, list[str]]:
    """A workload's table, and the targets that it missed."""
    workload = WORKLOADS[name]
    first, second, *_ = workload.contenders()
    own, other, tenth = (results.medians(name, contender) for contender in (first, second, TENTH))
    rows, missed = [["", first, second, "ratio", "target", *[TENTH, "growth"] * bool(tenth)]], []
    for figure in own | other:
        if figure in DISK and not workload.write_size:
            continue
        row = [figure, *(rounded(side[figure]) if figure in side else "" for side in (own, other)), "", ""]
        if figure in own and figure in other and figure not in LIMITS:
            ratio, target = advantage(figure, own[figure], other[figure]), workload.targets.get(figure)
            row[3:] = [f"{rounded(ratio)}x", f"{target:g}x" if target else ""]
            if target and ratio < target:
                missed.append(f"{name}: {figure} is {rounded(ratio)} times as good as {second}'s, not {target:g}")
        if figure in tenth:
            row.append(rounded(tenth[figure]))
        if figure in tenth and figure in own and figure in workload.costs:
            growth = quotient(own[figure], tenth[figure])
            row.append(f"{rounded(growth)}x")
            if growth > MAX_GROWTH:
                missed.append(f"{name}: {figure} grew {rounded(growth)} times from a tenth, more than {MAX_GROWTH}")
        rows.append(row)
    lines = [f"  {label:<20}{''.join(f' {cell:>10}' for cell in cells)}".rstrip() for label, *cells in rows]
    return "\n".join([f"{name}: {workload.title}", *lines]), missed
