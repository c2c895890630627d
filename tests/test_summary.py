"""What a summary shows, in a terminal, in a notebook and on the command line."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitmill import ConvergenceWarning, Error, LogisticRegression
from tests import reference


def test_the_printed_summary_holds_every_statistic(t8):
    table = pa.table({"g": list("aaaabbbb"), "y": t8["y"]})
    text = " ".join(str(LogisticRegression(alpha=0, std_errors="model").fit(table, "y").summary()).split())
    for expected in [
        "odds of y = 1",
        "rows 8 used",
        "penalty none",
        "model-based, 95% intervals",
        "log-likelihood -4.498681, McFadden's pseudo R2 0.1887",
        "deviance 8.997362, null deviance 11.09035, AIC 12.99736, BIC 13.15625",
        "term estimate std_error z p_value lower upper odds_ratio",
        "g=b 2.197225 1.633 1.35 0.178 -1.003 5.398 9",
        "Joint Wald tests column chi2 df p_value g 1.8104 1 0.178",
        "g=b 0.4119796",
    ]:
        assert expected in text


def test_a_penalised_fit_has_a_likelihood_but_no_errors_or_aic():
    X, y = reference.draw(300, 3)
    model = LogisticRegression(alpha=5, l1_ratio=0.5).fit(X, y)
    summary = model.summary()
    assert summary.table.column_names == ["term", "estimate", "std_error", "z", "p_value", "lower", "upper"]
    assert summary.table["term"].to_pylist() == ["intercept", "x0", "x1", "x2"]
    assert summary.table["std_error"].null_count == 4
    assert summary.statistics["log_likelihood"] == pytest.approx(
        -reference.objective(X, y, model.coef_, model.intercept_, alpha=0)
    )
    assert "aic" not in summary.statistics
    with pytest.raises(Error, match="std_errors="):
        _ = summary.marginal_effects


def test_statistics_that_would_take_a_pass_are_left_out(t8):
    assert "null_deviance" not in LogisticRegression().fit(t8, "y", offset=np.arange(8.0)).summary().statistics
    assert LogisticRegression().fit(t8, "y", trials=np.full(8, 2)).summary().statistics == {}


def test_trials_are_counted_as_successes_and_failures(t8):
    facts = dict(LogisticRegression().fit(t8, "y", trials=np.full(8, 5)).summary().facts())
    assert facts["classes"] == "failures (36), successes (4)"
    assert "odds of a success" in facts["model"]


def test_names_and_levels_stay_text():
    X, y = reference.draw(200, 1, classes=3)
    table = pa.table({"<script>\x1b[2J": X[:, 0], "<b>[red]": np.resize(["$x$", "<i>\n"], 200)})
    labels = np.array(["<u>", "\x1b[1m", "c"])[y]
    summary = LogisticRegression(alpha=0, std_errors="model").fit(table, labels).summary(base="<u>")
    text, page = str(summary), summary._repr_html_()
    assert "\x1b" not in text + page
    assert "<script>\\x1b[2J" in text
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>", "<u>"))


def test_300_000_terms_print_as_a_page_of_the_strongest():
    random = np.random.default_rng(0)
    x = random.normal(size=300_000)
    table = pa.table({"id": pa.array(np.arange(300_000)).cast(pa.string()), "x": x})
    summary = LogisticRegression(tol=1).fit(table, x + random.logistic(size=len(x)) > 0).summary()
    lines = str(summary).splitlines()
    assert len(lines) < 80
    assert lines[-2].startswith("x ")
    assert lines[-1] == "These 60 of 300,002 terms move the margin most."
    assert len(summary._repr_html_()) < 30_000
    assert len(summary.table) == 300_002


@pytest.mark.parametrize(
    ("options", "reason"), [({"base": 0}, "positive"), ({"level": 95}, "level"), ({"level": 1}, "level")]
)
def test_bad_options_are_refused(t8, options, reason):
    with pytest.raises(Error, match=reason):
        LogisticRegression().fit(t8, "y").summary(**options)


def test_infinite_errors_make_valid_json(t8):
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(alpha=0, std_errors="model").fit(t8.slice(0, 7), "y")
    assert json.loads(json.dumps(model.summary().to_dict(), allow_nan=False))["table"][1]["std_error"] is None


def test_a_plain_fit_and_its_summary_import_none_of_scipys_algebra():
    script = (
        "import sys, numpy as np, logitmill\n"
        "print(logitmill.LogisticRegression(alpha=0).fit(np.arange(8.0)[:, None], np.arange(8) % 2).summary())\n"
        "print([name for name in ('scipy.sparse', 'scipy.special', 'scipy.stats') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"


def test_the_command_line_fits_and_shows_errors(tmp_path, run_cli):
    X, y = reference.draw(300, 1, classes=3)
    table = pa.table({"x": X[:, 0], "w": 1 + np.arange(300) % 3, "id": np.arange(300) // 10, "y": y})
    pq.write_table(table, data := tmp_path / "rows.parquet")
    options = [
        "--label",
        "y",
        "--alpha",
        "0",
        "--std-errors",
        "robust",
        "--weight-type",
        "sampling",
        "--sample-weight",
        "w",
        "--groups",
        "id",
    ]
    assert "clustered in 30 groups" in run_cli("fit", data, *options, "--output", tmp_path / "model").stdout
    shown = json.loads(run_cli("show", tmp_path / "model", "--base", "1", "--level", "0.9", "--json").stdout)
    model = LogisticRegression(alpha=0, std_errors="robust", weight_type="sampling").fit(data, "y", "w", groups="id")
    assert shown["table"] == model.summary(base=1, level=0.9).table.to_pylist()


@pytest.mark.parametrize("options", [["--std-errors", "model"], ["--firth"], ["--firth", "--cv", "3"]])
def test_the_command_line_refuses_a_penalty_as_bad_usage(run_cli, options):
    result = run_cli("fit", "absent.parquet", "--label", "y", *options)
    assert result.returncode == 2
    assert "alpha" in result.stderr
