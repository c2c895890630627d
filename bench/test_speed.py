"""Micro-benchmarks on 1M rows, to compare one commit with another: `pytest bench --benchmark-autosave`."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import logitmill
from bench import numpy_baseline
from bench.loading import load_dense
from bench.objective import Fitted, objective
from bench.settings import LEARNING_RATE
from data_gen import generate

STEPS = 20
pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.LogitmillWarning")


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "tall.parquet"
    return path, generate("tall", path, rows=1_000_000, row_group_rows=125_000)


@pytest.fixture(scope="module")
def textbook_coef(tall):
    return numpy_baseline.descend(*load_dense(tall[0], "F", float), LEARNING_RATE, STEPS).coef


@pytest.mark.benchmark(group=f"kernel: {STEPS} steps in memory")
class TestKernel:
    @pytest.mark.parametrize("n_jobs", [1, None])
    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_fused(self, benchmark, tall, textbook_coef, dtype, n_jobs):
        table = pq.read_table(tall[0])
        columns = {name: table[name].cast(dtype) for name in tall[1].names} | {"y": table["y"]}
        solver = logitmill.GD(learning_rate=LEARNING_RATE)
        model = logitmill.LogisticRegression(solver=solver, alpha=0, tol=0, max_iter=STEPS, n_jobs=n_jobs)
        benchmark(model.fit, table.from_pydict(columns), "y")
        np.testing.assert_allclose(model.coef_[0], textbook_coef, atol=1e-9)

    @pytest.mark.parametrize("order", ["C", "F"])
    def test_numpy(self, benchmark, tall, textbook_coef, order):
        result = benchmark(numpy_baseline.descend, *load_dense(tall[0], order), LEARNING_RATE, STEPS)
        np.testing.assert_allclose(result.coef, textbook_coef, atol=1e-4)


@pytest.mark.benchmark(group="solvers: file to model")
@pytest.mark.parametrize("memory_limit", [None, "96MiB"])
@pytest.mark.parametrize("solver", ["auto", "gd", "sgd"])
def test_solver(benchmark, tall, solver, memory_limit):
    path, truth = tall
    model = logitmill.LogisticRegression(solver=solver, memory_limit=memory_limit)
    benchmark.pedantic(model.fit, (path, "y"), rounds=3, warmup_rounds=1)
    reached = objective(path, Fitted(model.terms_, model.coef_, model.intercept_), 1, 0)
    assert reached < 1.001 * objective(path, Fitted(truth.names, truth.coef, truth.intercept), 1, 0)
