"""From records to the Markdown tables and the headline plot."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import WORKLOADS, Workload

Record = dict[str, Any]
ACCURATE = 1e-3
NOTICEABLE = 0.1
"""Only a case that takes its peer so many seconds counts in the mean of a ranking."""
COLUMNS = [
    "row",
    "library",
    "warm",
    "cold",
    "over optimum",
    "test",
    "memory",
    "warm ratio",
    "cold ratio",
]
LEGEND = """\
- **Warm** is a later call, **cold** the first in a new process; where they are equal, one long
  run stands for both. `>` marks a run that reached its time limit.
  `≈` marks an extrapolation: from one model of 24 (G1), from one fold with perfect use
  of all cores (K1, L5), and for one-vs-rest also from one class of ten.
- **Over optimum** is the share by which the returned model's float64 objective exceeds a lower
  bound on the optimum of the library's own problem. For a search, that model is the refitted best.
  The bound is the best dual value on record: any library's for a kernel, jaxsvm's own for its
  linear models, and that of a jaxsvm solve to 1e-5 for the linear peers, which penalise the
  intercept.
- **Ratios** are a peer's time over jaxsvm's. The bold one counts: the fastest peer within 1e-3 of
  its optimum, or else the most accurate. A peer that was cut short is taken to be accurate.
- **Memory** is the peak resident size of the process and its workers, over what the caller held."""


@dataclass(frozen=True)
class Row:
    """The records of one workload: jaxsvm's, if it has run, and the peers'."""

    name: str
    title: str
    ours: Record | None
    peers: list[Record]

    @property
    def rival(self) -> Record | None:
        """The peer that the ratio is against."""
        ran = [peer for peer in self.peers if _seconds(peer)]
        known = [peer for peer in ran if "excess" in peer or "problem" not in peer]
        if accurate := [peer for peer in known if peer.get("excess", 0) <= ACCURATE]:
            return min(accurate, key=_seconds)
        return min(
            known, key=lambda peer: peer["excess"], default=min(ran, key=_seconds, default=None)
        )

    def ratio(self, peer: Record | None, kind: str = "warm") -> float | None:
        if not (peer and self.ours and _seconds(self.ours, kind) and _seconds(peer, kind)):
            return None
        return _seconds(peer, kind) / _seconds(self.ours, kind)


def rows(records: list[Record], workloads: Mapping[str, Workload] = WORKLOADS) -> Iterator[Row]:
    """Yield each workload that has records, and after them the predictions."""
    predictions = []
    for name, work in workloads.items():
        own = [record for record in records if record["row"] == name]
        runs = {r["library"]: r | _excess(r, own) for r in own if r["library"] != "reference"}
        if not runs:
            continue
        cut = next((f" (first {r['rows']:,} rows only)" for r in own if r["rows"]), "")
        yield Row(
            name, work.title + cut, runs.get("jaxsvm"), [runs[p] for p in work.peers if p in runs]
        )
        timed = {k: {"library": k} | r["prediction"] for k, r in runs.items() if "prediction" in r}
        timed.pop("LIBLINEAR", None)  # its wrapper predicts with NumPy
        if work.predicts and timed:
            title = f"predict, {work.title.partition(',')[0]}{cut}"
            predictions.append(
                Row(work.predicts, title, timed.pop("jaxsvm", None), [*timed.values()])
            )
    yield from predictions


def table(records: list[Record]) -> str:
    """Return the table, the figures that fit in no column, and the legend."""
    lines, remarks = [COLUMNS, ["---"] * 2 + ["---:"] * (len(COLUMNS) - 2)], []
    for row in rows(records):
        for number, record in enumerate(filter(None, [row.ours, *row.peers])):
            lines.append(["" if number else f"**{row.name}** {row.title}", *_cells(row, record)])
        remarks += [f"- **{row.name}**: {remark}." for remark in _remarks(row.ours or {})]
    devices = {f"{r['device']}, {r['cores']} cores" for r in records if "device" in r}
    remarks += [f"- Measured on: {device}." for device in sorted(devices)]
    return "\n".join([*_markdown(lines), "", *remarks, LEGEND])


def ranking(rows: Iterable[Row]) -> str:
    """Return one line for each row, the worst warm ratio first, and the geometric mean."""
    header = ["case", "warm", "cold", "peer", "its time", "warm ratio", "cold ratio"]
    lines, counted = [header, ["---", "---:", "---:", "---", "---:", "---:", "---:"]], []
    for row in sorted(rows, key=lambda row: row.ratio(row.rival) or 0):
        ours, peer, ratios = row.ours or {}, row.rival or {}, []
        for kind in ("warm", "cold"):
            ratio, mark = row.ratio(peer, kind), "<" if ours.get("over") else _mark(peer)
            ratios.append(f"{mark}{_short(ratio)}×" if ratio else "")
        if (ratio := row.ratio(peer)) and _seconds(peer) > NOTICEABLE:
            counted.append(ratio)
        name = f"**{row.name}** {row.title.removeprefix(f'{row.name}, ')}"
        times = [_time(ours, "warm") + _doubt(ours), _time(ours, "cold")] if ours else ["", ""]
        rival = [peer["library"] + _doubt(peer), _time(peer, "warm")] if peer else ["", ""]
        lines.append([name, *times, *rival, *ratios])
    notes = ["Every model is within 1e-3 of its optimum, unless a bracket says otherwise."]
    if counted:
        notes.append(
            f"Over the {len(counted)} cases that take the peer more than {NOTICEABLE} s, the "
            f"geometric mean of the warm ratios is {_short(statistics.geometric_mean(counted))}×, "
            f"and jaxsvm is the slower in {sum(ratio < 1 for ratio in counted)}."
        )
    return "\n".join([*_markdown(lines), "", *notes])


def plot(records: list[Record], path: Path) -> None:
    """Draw each row's warm ratio as a bar from 1, and its cold ratio as a dot."""
    from matplotlib.figure import Figure

    shown = [(row, row.rival, ratio) for row in rows(records) if (ratio := row.ratio(row.rival))]
    figure = Figure(figsize=(8, 1 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, (row, rival, warm) in enumerate(shown):
        assert rival is not None
        cold = row.ratio(rival, "cold") or warm
        axes.barh(place, warm - 1, 0.65, 1, color="#4c8fc0" if warm >= 1 else "#d9864a")
        dots = axes.plot(cold, place, "o", color="black", markersize=3.5)
        label = f"  {_mark(rival)}{_short(warm)}× {rival['library']}"
        axes.text(max(warm, cold, 1), place, label, va="center", fontsize=8)
    titles = [row.title.replace(" (peers: Crammer–Singer)", "") for row, _, _ in shown]
    axes.set_yticks(range(len(shown)), titles, fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the peer, warm")
    axes.set_xlim(axes.get_xlim()[0] / 1.2, axes.get_xlim()[1] * 5)
    axes.tick_params(which="minor", labelbottom=False)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if shown:
        figure.legend(dots, ["cold: compile included"], loc="lower left", frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def bound(record: Record, among: list[Record]) -> float | None:
    """Return the best lower bound on record for the optimum of a record's problem."""
    keys = "row", "rows", "problem"
    alike = [other for other in among if all(other.get(key) == record.get(key) for key in keys)]
    return max((other["bound"] for other in alike if other.get("bound")), default=None)


def _excess(record: Record, among: list[Record]) -> Record:
    least = bound(record, among)
    return {"excess": record["objective"] / least - 1} if least and "objective" in record else {}


def _seconds(record: Record, kind: str = "warm") -> float:
    """Return a time, or the limit that it exceeded, or 0 if the run failed before either."""
    return record.get(kind) or (0 if record.get("failed") else record.get("over", 0))


def _mark(record: Record) -> str:
    return ">" * bool(record.get("over")) + "≈" * bool(record.get("sampled"))


def _short(value: float) -> str:
    """Return two significant digits, or all those before the point."""
    return f"{value:,.{max(0, 1 - math.floor(math.log10(value)))}f}"


def _markdown(lines: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in lines]


def _time(record: Record, kind: str) -> str:
    seconds = _seconds(record, kind)
    size, unit = (seconds, "s") if seconds >= 0.1 else (1000 * seconds, "ms")
    return f"{_mark(record)}{_short(size)} {unit}" if seconds else "failed"


def _doubt(record: Record) -> str:
    """Return a bracket for a model that is not known to be accurate, or for an unproven grid."""
    if record.get("excess", 0) > ACCURATE:
        return f" ({record['excess']:.1e} over)"
    if record.get("unproven"):
        return f" ({record['unproven']} unproven)"
    unknown = "row" in record and "excess" not in record  # a prediction has no row, and no optimum
    return " (unchecked)" if unknown and not record["failed"] else ""


def _cells(row: Row, record: Record) -> list[str]:
    times, ratios = [], []
    for kind in ("warm", "cold"):
        ratio = record is not row.ours and row.ratio(record, kind)
        times.append(_time(record, kind))
        bold = "**" * (record is row.rival)
        ratios.append(f"{bold}{_mark(record)}{_short(ratio)}×{bold}" if ratio else "")
    return [
        record["library"],
        *times,
        f"{record['excess']:.1e}" if "excess" in record else "",
        f"{record['score']:.2%}" if "score" in record else "",
        f"{record['memory'] / 1e6:,.0f} MB" if "memory" in record else "",
        *ratios,
    ]


def _remarks(ours: Record) -> Iterator[str]:
    if "train" in ours:
        yield "training accuracy {:.1%} to {:.1%}, best validation {:.1%}".format(
            *ours["train"], ours["validation"]
        )
    if "rate" in ours:
        yield (
            f"the steps run at {ours['rate'] / 1e9:,.0f} GFLOP/s, which is "
            f"{ours['rate'] / ours['matmul']:.0%} of the machine's float32 matmul rate"
        )
    if "growth" in ours:
        yield f"ten times the rows take {ours['growth']:.1f} times as long"
    if ours.get("unproven"):
        yield f"{ours['unproven']} points of the grid did not reach the tolerance"
