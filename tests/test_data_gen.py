import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from bench import numpy_baseline
from bench.loading import load_dense, load_sparse, sparse_terms
from bench.objective import Fitted, objective
from data_gen import WORKLOADS, generate

ROWS = 20_000


@pytest.fixture
def write(tmp_path):
    def write(name, rows=ROWS, **options):
        path = tmp_path / f"{name}.parquet"
        return path, generate(name, path, rows=rows, **{"row_group_rows": rows // 3 + 1} | options)

    return write


def true_margins(frame, truth):
    coef = pd.DataFrame(np.atleast_2d(truth.coef).T, index=truth.names)
    margins = truth.intercept
    for name, column in frame.drop(columns="y").items():
        if name in coef.index:
            margins = margins + np.outer(column, coef.loc[name])
        else:
            margins = margins + coef.loc[f"{name}=" + column].to_numpy()
    return margins


@pytest.mark.parametrize("name", WORKLOADS)
def test_labels_follow_the_true_model_and_the_objective_scores_it(write, name):
    path, truth = write(name)
    frame = pd.read_parquet(path)
    margins = true_margins(frame, truth)
    p = softmax(margins, axis=1) if name == "classes" else expit(np.hstack([-margins, margins]))
    # Under the true model, residuals are uncorrelated with a constant and with the prediction.
    residual = np.eye(p.shape[1])[frame["y"]] - p
    for score in (residual, residual * (p - p.mean(axis=0))):
        assert np.all(np.abs(score.sum(axis=0)) < 4.5 * np.linalg.norm(score, axis=0))
    penalty = 3 * (0.25 * np.abs(truth.coef).sum() + 0.375 * (truth.coef**2).sum())
    value = objective(path, Fitted(truth.names, truth.coef, truth.intercept), alpha=3, l1_ratio=0.25)
    assert value == pytest.approx(log_loss(frame["y"], p) + penalty / ROWS, rel=1e-12)


@pytest.mark.parametrize("name", ["raw", "clicks"])
def test_the_seed_decides_the_bytes(write, name):
    first, again, other = (write(name, 100, seed=seed)[0].read_bytes() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("name", "low", "high"), [("nested", 0, 0), ("nearly_nested", 0.005, 0.025)])
def test_share_of_rows_that_break_the_nesting(write, name, low, high):
    frame = pd.read_parquet(write(name)[0])
    for parent, child in [("c0", "c6"), ("c5", "c11"), ("c11", "c17")]:
        obeying = frame.groupby([child, parent]).size().groupby(child).max().sum()
        assert low <= 1 - obeying / ROWS <= high


def test_raw_columns_are_scaled_and_shifted(write):
    X, _ = load_dense(write("raw")[0], "F", float)
    np.testing.assert_allclose(np.sort(X.std(axis=0)), np.geomspace(0.01, 1000, 28), rtol=0.05)
    assert np.median(X.mean(axis=0) / X.std(axis=0)) == pytest.approx(5, abs=1)


def test_drift_moves_means_scales_and_the_base_rate(write):
    frame = pd.read_parquet(write("drift")[0])
    first, last = frame[:2000], frame[-2000:]
    assert last["y"].mean() - first["y"].mean() > 0.3
    assert (last.mean() - first.mean()).abs().max() > 2
    assert (last.std() / first.std()).max() > 2


def test_command_writes_the_rows_and_the_truth(tmp_path):
    path = tmp_path / "new" / "data.parquet"
    command = [sys.executable, "-m", "data_gen", "classes", path, "--rows", "250", "--row-group-rows", "100"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    metadata = pq.read_metadata(path)
    assert [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)] == [100, 100, 50]
    assert np.shape(json.loads(path.with_suffix(".truth.json").read_text())["coef"]) == (10, 28)


def test_writing_dense_data_does_not_import_pandas(tmp_path):
    script = (
        "import sys; from logitmill.synthetic import write_dense;"
        "write_dense('data.parquet', 10, 3); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"


def test_the_peers_one_hot_matrix_equals_that_of_pandas(write):
    path, _ = write("clicks", 200)
    X, _, levels = load_sparse(path)
    expected = pd.get_dummies(pd.read_parquet(path), prefix_sep="=", dtype=np.float32)
    np.testing.assert_array_equal(X.toarray(), expected[sparse_terms(path, levels)])


def test_every_form_of_the_numpy_baseline_takes_the_textbook_steps(write):
    path, _ = write("tall")
    frame = pd.read_parquet(path).astype(float)
    y, X = frame.pop("y").to_numpy(), frame.to_numpy()
    coef, intercept, losses = np.zeros(28), 0.0, []
    for _ in range(5):
        p = expit(X @ coef + intercept)
        losses.append(log_loss(y, p))
        coef, intercept = coef + 0.5 * (y - p) @ X / ROWS, intercept + 0.5 * np.mean(y - p)
    results = [numpy_baseline.descend(*load_dense(path, order, float), 0.5, 5) for order in "CF"]
    for result in [*results, numpy_baseline.descend_streamed(path, "y", 0.5, 5, float)]:
        np.testing.assert_allclose(np.hstack(result), np.hstack([coef, intercept, losses]), atol=1e-12)
