"""Draw the README's chart from the table in the docs: python -m bench.chart docs/benchmarks.md"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

SHOWN = {
    "tall": "10M rows, 28 numbers",
    "wide": "500,000 rows, 500 numbers",
    "softmax": "10 classes, 2M rows",
    "robust": "Robust errors, 10M rows",
    "clicks": "287,000 levels: exact, against one SGD epoch",
}
_JOB = re.compile(r"\| `[^`]+`: ")
_SECONDS = re.compile(r"(?:^|: )([\d.]+) s")


def main(page: Path) -> None:
    cells = {row.split("`")[1]: row.split(" | ") for row in page.read_text().splitlines() if _JOB.match(row)}
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot()
    for place, job in enumerate(SHOWN):
        _, ours, peers, *_ = cells[job]
        times = {
            peer.split(":")[0]: float(found[1]) for peer in peers.split("<br>") if (found := _SECONDS.search(peer))
        }
        fastest = min(times, key=times.get)
        bars = [("logitmill", float(_SECONDS.search(ours)[1]), "#1f6fb2"), (fastest, times[fastest], "#b9bec4")]
        for shift, (name, seconds, colour) in zip((-0.2, 0.2), bars, strict=True):
            bar = axes.barh(place + shift, seconds, 0.38, color=colour)
            axes.bar_label(bar, [f"{name}, {seconds:.3g} s"], padding=4, fontsize=9)
    axes.set_yticks(range(len(SHOWN)), SHOWN.values(), fontsize=9)
    axes.set_xlabel("Seconds from the Parquet file to the model, on two cores")
    axes.invert_yaxis()
    axes.margins(x=0.4)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(page.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
