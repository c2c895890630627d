"""The benchmark matrix compares like with like, and keeps its table in order."""

import pytest

from bench.clock import Clock
from bench.matrix import ours, peers, table
from bench.objective import objective
from data_gen.shapes import write_shape

CASES = [("narrow", form) for form in ["parquet", "csv", "files", "numpy", "pandas", "polars", "sparse"]]
CASES += [("nulls", "parquet"), *(("mixed", form) for form in ["parquet", "csv", "pandas", "sparse"])]


@pytest.mark.parametrize(("shape", "form"), CASES)
def test_both_sides_solve_the_same_problem(tmp_path, shape, form):
    write_shape(shape, path := tmp_path / "data.parquet", 500)
    mine = ours.fit(path, Clock(), form)
    theirs = peers.sklearn(path, Clock(cap=60), form, solver="newton-cg", tol=1e-7)
    assert objective(path, mine, 1, 0) == pytest.approx(objective(path, theirs, 1, 0), rel=1e-6)


def test_a_later_run_updates_its_cells_and_the_worst_comes_first(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Above\n<!-- matrix:start -->\n<!-- matrix:end -->\nBelow\n")
    first, second = list(table.CELLS)[:2]
    table.write(page, {first: f"| `{first}` | 3x |", second: f"| `{second}` | over 9x |"})
    table.write(page, {first: f"| `{first}` | 12x |"})
    lines = page.read_text().splitlines()
    assert [line for line in lines if line.startswith("| `")] == [f"| `{second}` | over 9x |", f"| `{first}` | 12x |"]
    assert (lines[0], lines[-1]) == ("Above", "Below")
