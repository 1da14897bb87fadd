"""From records to the Markdown tables and the headline plot."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload

Record = dict[str, Any]
ACCURATE = 1e-3
NOTICEABLE = 0.5
"""Only a case that takes its peer so many seconds counts in the mean of the first calls."""
TIMES, RATIOS = ("first", "warm", "cold"), ("first", "warm")
WORDS = {"row", "job", "case", "library", "peer"}
"""The columns that hold no figures."""
RATIO_COLUMNS = [f"{kind} ratio" for kind in RATIOS]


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

    def ratio(self, peer: Record | None, kind: str = "first") -> float | None:
        if not (peer and self.ours and _seconds(self.ours, kind) and _seconds(peer, kind)):
            return None
        return _seconds(peer, kind) / _seconds(self.ours, kind)


def read(path: Path) -> list[Record]:
    """Return the records in a file."""
    return json.loads(path.read_text()) if path.exists() else []


def rows(records: list[Record], workloads: Mapping[str, Workload]) -> Iterator[Row]:
    """Yield each workload that has records, and after them the predictions."""
    predictions = []
    for name, work in workloads.items():
        own = [record for record in records if record["row"] == name]
        runs = {r["library"]: r | _excess(r, own) for r in own if r["library"] != "reference"}
        if not runs:
            continue
        cut = next((f" (first {r['rows']:,} rows only)" for r in own if r["rows"]), "")
        yield Row(
            name,
            work.title + cut,
            runs.get("jaxsvm"),
            [runs[p] for p in work.all_peers if p in runs],
        )
        timed = {k: {"library": k} | r["prediction"] for k, r in runs.items() if "prediction" in r}
        timed.pop("LIBLINEAR", None)  # its wrapper predicts with NumPy
        if work.predicts and timed:
            title = f"predict, {work.title.partition(',')[0]}{cut}"
            predictions.append(
                Row(work.predicts, title, timed.pop("jaxsvm", None), [*timed.values()])
            )
    yield from predictions


def table(records: list[Record], workloads: Mapping[str, Workload]) -> str:
    """Return the table of every library's figures, and those that fit in no column."""
    header = ["row", "library", *TIMES, "over optimum", "score", "memory", *RATIO_COLUMNS]
    lines, remarks = [], []
    for row in rows(records, workloads):
        for number, record in enumerate(filter(None, [row.ours, *row.peers])):
            lines.append(["" if number else f"**{row.name}** {row.title}", *_cells(row, record)])
        remarks += [f"- **{row.name}**: {remark}." for remark in _remarks(row.ours or {})]
    notes = "\n".join([*remarks, *_footnotes(records, workloads)])
    return _paragraphs(_markdown(header, lines), notes)


def headline(records: list[Record], workloads: Mapping[str, Workload]) -> str:
    """Return one line for each row, the best ratio first."""
    ranked = sorted(rows(records, workloads), key=lambda row: -(row.ratio(row.rival) or 0))
    lines = [[row.title, *_beside_rival(row)] for row in ranked if row.name in workloads]
    header = ["job", *TIMES, "peer", "its first", *RATIO_COLUMNS]
    return _paragraphs(_markdown(header, lines), "\n".join(_footnotes(records, workloads)))


def ranking(records: list[Record], workloads: Mapping[str, Workload]) -> str:
    """Return one line for each case, the worst ratio first, and the geometric means."""
    ranked = sorted(rows(records, workloads), key=lambda row: row.ratio(row.rival) or 0)
    lines = [
        [f"**{row.name}** {row.title.removeprefix(f'{row.name}, ')}", *_beside_rival(row)]
        for row in ranked
    ]
    header = ["case", *TIMES, "peer", "its first", *RATIO_COLUMNS]
    slow = [row for row in ranked if _seconds(row.rival or {}) > NOTICEABLE]
    notes = [
        *_mean(ranked, "warm", "measured"),
        *_mean(slow, "first", f"that take the peer more than {NOTICEABLE} s"),
        *_footnotes(records, workloads),
    ]
    return _paragraphs(_markdown(header, lines), "\n".join(notes))


def summary(record: Record) -> str:
    """Return a record's times as one line."""
    times = [f"{kind} {_time(record, kind)}" for kind in TIMES if _seconds(record, kind)]
    return ", ".join(times + ["failed"] * record["failed"])


def plot(records: list[Record], workloads: Mapping[str, Workload], path: Path) -> None:
    """Draw each row's ratio of first calls as a bar from 1, and its warm ratio as a dot."""
    from matplotlib.figure import Figure

    shown = [row for row in rows(records, workloads) if row.ratio(row.rival)]
    figure = Figure(figsize=(9, 1 + 0.24 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(shown):
        first, warm = (row.ratio(row.rival, kind) for kind in RATIOS)
        axes.barh(place, first - 1, 0.65, 1, color="#4c8fc0" if first >= 1 else "#d9864a")
        dots = axes.plot(warm, place, "o", color="black", markersize=3.5)
        ratios = (_ratio(row, row.rival, kind) for kind in RATIOS)
        label = "  {} ({}) {}".format(*ratios, row.rival["library"])
        axes.text(max(first, warm, 1), place, label, va="center", fontsize=8)
    titles = [re.sub(r" \(peers: .*?\)|`", "", row.title) for row in shown]
    axes.set_yticks(range(len(shown)), titles, fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the peer, first call")
    axes.set_xlim(axes.get_xlim()[0] / 1.2, axes.get_xlim()[1] * 30)
    axes.tick_params(which="minor", labelbottom=False)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if shown:
        figure.legend(dots, ["warm, also in brackets"], loc="lower left", frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def bound(record: Record, among: list[Record]) -> float | None:
    """Return the best lower bound on record for the optimum of a record's problem."""
    keys = "row", "rows", "problem"
    alike = [other for other in among if all(other.get(key) == record.get(key) for key in keys)]
    return max((other["bound"] for other in alike if other.get("bound")), default=None)


def _excess(record: Record, among: list[Record]) -> Record:
    least = bound(record, among)
    return {"excess": record["objective"] / least - 1} if least and "objective" in record else {}


def _seconds(record: Record, kind: str = "first") -> float:
    """Return a time, or the limit that it exceeded, or 0 if there is neither."""
    unknown = record.get("failed") or kind == "cold"
    return record.get(kind) or (0 if unknown else record.get("over") or 0)


def _mark(record: Record) -> str:
    return ">" * bool(record.get("over")) + "≈" * bool(record.get("sampled"))


def _short(value: float) -> str:
    """Return two significant digits, or all those before the point."""
    return f"{value:,.{max(0, 1 - math.floor(math.log10(value)))}f}"


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    rules = ["---" if name in WORDS else "---:" for name in header]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rules, *lines] if lines)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _time(record: Record, kind: str) -> str:
    seconds = _seconds(record, kind)
    if not seconds:
        return "failed" if record.get("failed") and kind == "first" else ""
    size, unit = (seconds, "s") if seconds >= 0.1 else (1000 * seconds, "ms")
    return f"{_mark(record) * (kind != 'cold')}{_short(size)} {unit}"


def _ratio(row: Row, peer: Record | None, kind: str) -> str:
    if not (ratio := row.ratio(peer, kind)):
        return ""
    return f"{'<' if row.ours.get('over') else _mark(peer)}{_short(ratio)}×"


def _doubt(record: Record) -> str:
    """Return a bracket for a model that is not known to be accurate, or for an unproven grid."""
    if record.get("excess", 0) > ACCURATE:
        return f" ({record['excess']:.1e} over)"
    if record.get("unproven"):
        return f" ({record['unproven']} unproven)"
    return " (unchecked)" if "problem" in record and "excess" not in record else ""


def _beside_rival(row: Row) -> list[str]:
    ours, peer = row.ours or {}, row.rival or {}
    first, *others = (_time(ours, kind) for kind in TIMES)
    rival = [peer.get("library", "") + _doubt(peer), _time(peer, "first")]
    return [first + _doubt(ours), *others, *rival, *(_ratio(row, peer, kind) for kind in RATIOS)]


def _cells(row: Row, record: Record) -> list[str]:
    ratios = ["" if record is row.ours else _ratio(row, record, kind) for kind in RATIOS]
    return [
        record["library"],
        *(_time(record, kind) for kind in TIMES),
        f"{record['excess']:.1e}" if "excess" in record else "",
        f"{record['score']:.2%}" if "score" in record else "",
        f"{record['memory'] / 1e6:,.0f} MB" if "memory" in record else "",
        *(f"**{ratio}**" if ratio and record is row.rival else ratio for ratio in ratios),
    ]


def _mean(rows: Iterable[Row], kind: str, which: str) -> Iterator[str]:
    if ratios := [ratio for row in rows if (ratio := row.ratio(row.rival, kind))]:
        yield (
            f"- **{kind.title()}**: over the {len(ratios)} cases {which}, the geometric mean of "
            f"the ratios is {_short(statistics.geometric_mean(ratios))}×, and jaxsvm is the "
            f"slower in {sum(ratio < 1 for ratio in ratios)}."
        )


def _footnotes(records: list[Record], workloads: Mapping[str, Workload]) -> Iterator[str]:
    """Yield what the figures were measured on, and the rows that have none."""
    machines: dict[str, set[str]] = {}
    for record in records:
        if record["row"] in workloads and "processor" in record:
            machine = f"{record['cores']} cores of {record['processor']}"
            versions = (" ".join(pair) for pair in record["versions"].items())
            machines.setdefault(machine, set()).update(versions)
    devices = sorted({r["device"] for r in records if r["row"] in workloads and "device" in r})
    for machine, versions in machines.items():
        hardware = " and ".join([machine, *devices])
        yield f"- Measured on {hardware}, with {', '.join(sorted(versions, key=str.lower))}."
    measured = {record["row"] for record in records}
    if missing := [name for name in workloads if name not in measured]:
        yield f"- Not yet measured: {', '.join(missing)}."


def _remarks(ours: Record) -> Iterator[str]:
    if "train" in ours:
        yield "training accuracy {:.1%} to {:.1%}, best validation {:.1%}".format(
            *ours["train"], ours["validation"]
        )
    if "rate" in ours:
        first, warm = (ours["operations"] / ours[kind] / ours["matmul"] for kind in RATIOS)
        yield (
            f"the steps run at {ours['rate'] / 1e9:,.0f} GFLOP/s, which is "
            f"{ours['rate'] / ours['matmul']:.0%} of the machine's float32 matmul rate; "
            f"a whole call runs at {first:.0%} first and {warm:.0%} warm"
        )
    if "days" in ours:
        yield f"{ours['days_compiling']} of the {ours['days']} days of the first call compiled"
    if "growth" in ours:
        yield f"ten times the rows take {ours['growth']:.1f} times as long"
    if "one_shape" in ours:
        yield (
            f"on an empty store, the script takes {ours['cold'] / ours['one_shape']:.1f} times as "
            f"long as one with a single shape ({_time(ours, 'one_shape')})"
        )
    if ours.get("unproven"):
        yield f"{ours['unproven']} models or points of the grid did not reach the tolerance"
