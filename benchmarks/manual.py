"""Write the records into the manual and the README, so that no figure is typed by hand."""

from pathlib import Path

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.workloads import CPU, GPU

ROOT = Path(__file__).parents[1]
RESULTS, SWEEP = ROOT / "benchmarks/results.json", ROOT / "benchmarks/sweep.json"
HEADLINE = ("D2", "D3", "G1", "L1", "L3", "L5-ovr", "S1", "K1", "K2", "K4", "F1-rbf", "W1", "W4")


def write() -> None:
    """Rewrite the marked tables of both pages, and draw the picture."""
    records, page = report.read(RESULTS), ROOT / "docs/benchmarks.md"
    headline = report.headline(records, {name: CPU[name] for name in HEADLINE})
    if any(record["row"] in GPU for record in records):
        headline += f"\n\nOn a GPU:\n\n{report.headline(records, GPU)}"
    _replace(ROOT / "README.md", "headline", headline)
    _replace(page, "cpu", report.table(records, CPU))
    _replace(page, "gpu", report.table(records, GPU))
    _replace(page, "sweep", report.ranking(report.read(SWEEP), CASES))
    report.plot(records, CPU, page.with_suffix(".png"))


def _replace(path: Path, name: str, table: str) -> None:
    start, end = f"<!-- table: {name} -->", "<!-- end of table -->"
    before, rest = path.read_text("utf-8").split(start)
    _, after = rest.split(end, 1)
    path.write_text(f"{before}{start}\n\n{table}\n\n{end}{after}", "utf-8")
