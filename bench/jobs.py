"""What is compared with what, and the target for each comparison."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

from bench import ours, peers
from bench.worker import Contestant

MIB = 2**20
OURS = "logitmill"


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    workload: str
    ours: Contestant
    peers: Mapping[str, Contestant]  # The ratio is to the fastest of these.
    speedup: float
    _: KW_ONLY
    also: Mapping[str, Contestant] = field(default_factory=dict)  # Reported, but not in the ratio.
    rows: int | None = None
    alpha: float = 1
    l1_ratio: float = 0
    exact_peers: bool = True  # Whether the peers have to reach the optimum.
    no_worse: bool = False  # Whether our objective has to be as low as the fastest peer's.
    max_passes: int | None = None
    memory_limit: int | None = None
    cap_factor: float | None = None  # Stop the peers at this many times our time.

    @property
    def contestants(self) -> dict[str, Contestant]:
        return {OURS: self.ours, **self.peers, **self.also}


# The tolerances are about the loosest that bring each peer within 1e-6 of the optimum.
GLUM = {"glum": partial(peers.glum, gradient_tol=1e-2)}
LBFGS = {"scikit-learn L-BFGS": peers.sklearn}
CHOLESKY = {"scikit-learn Newton-Cholesky": partial(peers.sklearn, solver="newton-cholesky", tol=1e-3)}
# SGDClassifier's default schedule diverges at so small a penalty.
SGD = partial(peers.sgd_epoch, learning_rate="constant")
SGD_IN_ORDER = partial(SGD, eta0=0.003, shuffle=False)
ONE_EPOCH = {"SGDClassifier, unshuffled": SGD_IN_ORDER, "Vowpal Wabbit": peers.vowpal_wabbit_epoch}
ONE_HOT = {
    f"scikit-learn {name}": partial(peers.sklearn_until_cap, solver=solver)
    for name, solver in [("L-BFGS", "lbfgs"), ("Newton-CG", "newton-cg"), ("LIBLINEAR", "liblinear")]
}
UNLIMITED = {"logitmill, no limit": ours.fit}
SCORING = {"scikit-learn": peers.sklearn_predict_to}
STREAMED = {"memory_limit": 256 * MIB}
STEPS = {"alpha": 0, "exact_peers": False}

# fmt: off
GROUPS = {
    "dense": [
        Job("tall", "Exact fit", "tall", ours.fit,
            GLUM | CHOLESKY | {"scikit-learn L-BFGS": partial(peers.sklearn, tol=5e-4)}, 10, max_passes=4),
        Job("raw", "Exact fit", "raw", ours.fit, GLUM | CHOLESKY, 10, max_passes=4),
        Job("drift", "Exact fit", "drift", ours.fit, GLUM | LBFGS, 10, max_passes=4),
        Job("wide", "Exact fit", "wide", ours.fit, LBFGS, 3),
        Job("fused-pass", "One fused pass in memory", "tall", partial(ours.gd_step, steps=100),
            {"bare read": peers.memory_read}, 0.8, **STEPS),
        Job("gd-step", "A GD step in memory", "tall", partial(ours.gd_step, steps=30),
            {"NumPy, row-major": partial(peers.numpy_step, steps=30, order="C")}, 3,
            also={"NumPy, column-major": partial(peers.numpy_step, steps=30, order="F")}, **STEPS),
        Job("gd-streamed", "A streamed GD step", "tall", partial(ours.gd_step, steps=5, **STREAMED),
            {"NumPy over batches": partial(peers.numpy_streamed_step, steps=5)}, 2, **STEPS),
        Job("sgd-epoch", "One SGD epoch", "tall", ours.sgd_epoch,
            {"SGDClassifier, averaged": partial(SGD, eta0=0.01, average=True)}, 8,
            also={"SGDClassifier, tuned and unshuffled": partial(SGD_IN_ORDER, average=True),
                  "logitmill, exact": ours.fit}, exact_peers=False, no_worse=True),
    ],
    "categorical": [
        Job("clicks", "Exact fit against one epoch", "clicks", ours.fit, ONE_EPOCH, 1.5,
            exact_peers=False, max_passes=15),
        Job("nested", "Exact fit against one epoch", "nested", ours.fit, ONE_EPOCH, 1, exact_peers=False),
        Job("nearly-nested", "Exact fit against one epoch", "nearly_nested", ours.fit, ONE_EPOCH, 1,
            exact_peers=False, max_passes=30),
        Job("clicks-exact", "Exact fit", "clicks", ours.fit, ONE_HOT, 50, cap_factor=55),
    ],
    "memory": [
        Job(f"{workload.replace('_', '-')}-limited", f"Exact fit in {limit} MiB", workload,
            partial(ours.fit, memory_limit=limit * MIB), rivals, speedup, memory_limit=limit * MIB)
        for workload, limit, rivals, speedup in [
            ("tall", 256, GLUM, 4), ("wide", 256, UNLIMITED, 0.25),
            ("one_group", 256, UNLIMITED, 0.25), ("clicks", 512, UNLIMITED, 0.25),
        ]
    ],
    "family": [
        Job("l1", "L1 fit, alpha=1e4", "tall", partial(ours.fit, alpha=1e4, l1_ratio=1),
            {"glum": partial(GLUM["glum"], alpha=1e4, l1_ratio=1)}, 8, alpha=1e4, l1_ratio=1),
        Job("softmax", "Softmax fit", "classes", ours.fit, LBFGS, 10),
        Job("path", "30 alphas by 5 folds, L1", "tall", ours.cross_validate,
            {"glum": peers.glum_cross_validate}, 20,
            rows=1_000_000, alpha=0, exact_peers=False, max_passes=15),
    ],
    "inference": [
        Job("robust", "Fit with robust errors", "tall", partial(ours.fit, alpha=0, std_errors="robust"),
            {"glum": partial(GLUM["glum"], alpha=0, errors=True, dtype=float),  # It fails on float32.
             "statsmodels": peers.statsmodels_robust}, 8, alpha=0),
        Job("evaluate", "Log-loss and AUC", "tall", ours.evaluate,
            {"scikit-learn": peers.sklearn_evaluate}, 5),
    ],
    "faces": [
        Job("predict-tall", "Predictions to Parquet", "tall", ours.predict_to, SCORING, 3),
        Job("predict-clicks", "Predictions to Parquet", "clicks", ours.predict_to, SCORING, 3),
        *(Job(f"arrays-{rows}", "Fit on NumPy arrays", "tall", ours.fit_arrays,
              {"scikit-learn's default": peers.sklearn_arrays}, 2, rows=rows, exact_peers=False)
          for rows in [1_000, 10_000, 100_000, 1_000_000]),
        Job("command", "`logitmill fit`, whole process", "tall", ours.command_line,
            {"pandas and scikit-learn": peers.sklearn_script}, 1.5, rows=10_000, exact_peers=False),
        Job("one-row", "Scoring one row", "tall", ours.score_row,
            {"scikit-learn": peers.sklearn_score_row}, 5, rows=10_000),
    ],
    "cluster": [
        Job("cluster", "Streamed fit on 2 workers", "tall", partial(ours.fit_on_cluster, **STREAMED),
            {"logitmill, 2 threads": partial(ours.fit, n_jobs=2, **STREAMED)}, 1 / 1.3),
        Job("dask-glm", "Streamed fit on 2 workers", "tall", partial(ours.fit_on_cluster, **STREAMED),
            {"dask-glm L-BFGS": peers.dask_glm}, 10),
    ],
}
# fmt: on
JOBS = {job.name: job for jobs in GROUPS.values() for job in jobs}
