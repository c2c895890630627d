"""The cells. From a base of `tall` in Parquet, each varies the feature, the interface, the size or the shape."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench.jobs import Job
from bench.matrix import ours, peers
from bench.matrix.forms import FORMS

SPEEDUP = 2
CAP_FACTOR = 25  # A peer is stopped at this many times our time.
SMALL, MEDIUM, LARGE = 1_000, 100_000, 10_000_000

Peers = Mapping[str, Callable]
# As in the main table, the tolerances are about the loosest that bring a peer within 1e-6 of the optimum.
GLUM = {"glum": partial(peers.glum, gradient_tol=1e-2)}
LBFGS = {"scikit-learn L-BFGS": peers.sklearn}
CHOLESKY = {"scikit-learn Newton-Cholesky": partial(peers.sklearn, solver="newton-cholesky", tol=1e-3)}
NEWTON_CG = {"scikit-learn Newton-CG": partial(peers.sklearn, solver="newton-cg")}
DENSE = GLUM | LBFGS | CHOLESKY
CODED = GLUM | NEWTON_CG | CHOLESKY
FOR_RARE = {  # Their tolerances are absolute, and with few positives the objective is small.
    "glum": partial(peers.glum, gradient_tol=1e-5),
    **{name: partial(peer, tol=1e-5) for name, peer in CHOLESKY.items()},
}
ROBUST = {"glum": partial(GLUM["glum"], alpha=0, errors=True, dtype=float), "statsmodels": peers.statsmodels_robust}

FEATURES: dict[str, tuple[str, Callable, Peers]] = {
    "fit": ("Fit", ours.fit, DENSE),
    "path": ("30 alphas by 5 folds", ours.cross_validate, {"glum": peers.glum_cross_validate}),
    "errors": ("Fit with robust errors", partial(ours.fit, alpha=0, std_errors="robust"), ROBUST),
    "predict": ("Predict", ours.predict, {"scikit-learn": peers.predict}),
    "evaluate": ("Evaluate", ours.evaluate, {"scikit-learn": peers.evaluate}),
    "save": ("Save and load", ours.save_and_load, {"pickle": peers.save_and_load}),
    **{
        f"command-{feature}": (
            f"`logitmill {feature}`",
            partial(ours.command, feature=feature),
            {"Polars and scikit-learn script": partial(peers.script, feature=feature)},
        )
        for feature in peers.SCRIPTS
    },
}


def cell(feature: str, form: str, workload: str, rows: int | None = None, rivals: Peers | None = None) -> Job:
    title, work, usual_rivals = FEATURES[feature]
    size = {None: "", SMALL: "-1k", MEDIUM: "-100k", 1_000_000: "-1m", LARGE: "-10m"}.get(rows, f"-{rows}")
    return Job(
        f"{feature}-{form}-{workload}{size}",
        f"{title}, {FORMS[form]}",
        workload,
        partial(work, form=form),
        {name: partial(rival, form=form) for name, rival in (rivals or usual_rivals).items()},
        SPEEDUP,
        rows=rows,
        alpha=0 if feature == "errors" else 1,
        cap_factor=CAP_FACTOR,
    )


def _interfaces() -> Iterator[Job]:
    for form in ["parquet", "csv", "numpy", "pandas", "polars"]:
        yield from (cell("fit", form, "tall", rows) for rows in [SMALL, MEDIUM])
        yield cell("predict", form, "tall", MEDIUM)
    yield from (cell("fit", form, "tall", LARGE, GLUM) for form in ["numpy", "pandas", "polars"])
    yield cell("fit", "csv", "tall", 1_000_000)
    yield cell("fit", "csv", "narrow", LARGE, LBFGS)
    yield from (cell("fit", "sparse", "mixed", rows, NEWTON_CG | LBFGS) for rows in [SMALL, MEDIUM, 1_000_000])
    yield from (cell("fit", form, "mixed", None, CODED) for form in ["parquet", "csv", "pandas", "polars"])
    yield from (cell("predict", form, "mixed") for form in ["pandas", "sparse"])


def _features() -> Iterator[Job]:
    for feature in ["path", "errors", "evaluate"]:
        yield cell(feature, "parquet", "tall", SMALL)
        yield from (cell(feature, form, "tall", MEDIUM) for form in ["parquet", "numpy"])
    yield cell("evaluate", "pandas", "mixed")
    yield cell("predict", "parquet", "tall", SMALL)
    yield from (cell("predict", form, "tall", LARGE) for form in ["parquet", "numpy"])
    yield from (cell("save", "parquet", workload, MEDIUM) for workload in ["tall", "mixed"])
    yield from (cell("command-fit", "parquet", "tall", rows) for rows in [SMALL, LARGE])
    yield cell("command-fit", "csv", "tall", MEDIUM)
    yield from (cell(f"command-{feature}", "parquet", "tall", MEDIUM) for feature in ["predict", "evaluate"])


def _shapes() -> Iterator[Job]:
    for shape in ["narrow", "float64", "small_integers", "nulls", "zstd", "gzip", "tiny_groups"]:
        yield cell("fit", "parquet", shape)
    yield from (cell("fit", "parquet", shape, None, GLUM | CHOLESKY) for shape in ["heavy_tails", "correlated"])
    yield cell("fit", "parquet", "rare", None, FOR_RARE)
    yield from (cell("fit", "parquet", workload, 1_000_000) for workload in ["one_group", "drift"])
    yield cell("fit", "files", "tall", 200_000)
    yield cell("fit", "parquet", "long_strings", None, CODED)
    yield from (cell("fit", "parquet", shape, None, LBFGS | NEWTON_CG) for shape in ["very_wide", "many_classes"])
    yield cell("evaluate", "parquet", "many_classes")


def _real() -> Iterator[Job]:
    yield cell("fit", "csv", "adult", None, GLUM | CHOLESKY)
    yield cell("fit", "parquet", "bank", None, GLUM | CHOLESKY)
    yield cell("fit", "pandas", "bank_additional", None, GLUM | CHOLESKY)
    yield cell("fit", "sparse", "a9a", None, CHOLESKY | NEWTON_CG)
    yield cell("fit", "numpy", "letter", None, {name: partial(peer, dtype=float) for name, peer in CHOLESKY.items()})


CELLS = {job.name: job for group in [_interfaces, _features, _shapes, _real] for job in group()}
