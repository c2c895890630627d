"""Each example runs, on little data, and finds what its data was made to show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def output_of(name, *arguments):
    command = [sys.executable, "-m", f"examples.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def number_after(words, text):
    return float(re.search(rf"{words} +(-?[\d.]+(?:e-?\+?\d+)?)", text)[1])


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in (ROOT / "examples").glob("*.py"))


def test_click_log():
    text = output_of("click_log", "--rows", 100_000, "--memory-limit", "128MB")
    assert number_after("position:", text) == pytest.approx(-0.2, abs=0.02)
    assert number_after("last day:", text) > 0.65 and "'impression': 90000" in text


def test_scorecard(tmp_path):
    text = output_of("scorecard", "--rows", 20_000, "--output", tmp_path / "report.html")
    assert number_after("enquiries", text) == 0
    assert number_after("late_payments", text) == pytest.approx(-17, abs=2)
    assert "'reason_2'" in text and "Default scorecard" in (tmp_path / "report.html").read_text()


def test_duckdb_features():
    text = output_of("duckdb_features", "--rows", 20_000)
    assert number_after("log_orders", text) == pytest.approx(-1, abs=0.1)
    assert number_after("SQL:", text) == number_after("churn, and", text)


def test_gradient_descent(tmp_path):
    text = output_of("gradient_descent", "--rows", 5000, "--output", tmp_path / "losses.png")
    assert number_after("NumPy by", text) < 1e-9
    assert number_after("1 row a step", text) == pytest.approx(number_after("optimum", text), abs=0.005)
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
