"""Measure what a call adds to resident memory. Run as a script, so that each call has a fresh process."""

import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import logitmill


def measure(path, verb="fit", **settings):
    """The result has `added` bytes, or the `error` with which the call was refused."""
    command = [sys.executable, __file__, str(path), verb, json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _status(key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _load_kernels(folder, estimator, solver):
    random, rows = np.random.default_rng(0), 5000
    columns = {"x": random.normal(size=rows), "z": random.normal(size=rows).astype("f4")}
    columns |= {name: random.integers(0, n, rows).astype(str) for name, n in (("few", 3), ("many", 2000))}
    pq.write_table(pa.table(columns | {"y": random.integers(0, 2, rows)}), folder / "small.parquet")
    for features in (["x", "z"], None):
        model = logitmill.LogisticRegression(solver=solver, features=features, max_iter=3)
        model.fit(folder / "small.parquet", "y").predict_to(folder / "small.parquet", folder / "out.parquet")
    estimator(features=["x"], l1_ratio=0.5, max_iter=2).fit(folder / "small.parquet", "y")


def _call(path, verb, settings, folder):
    estimator = logitmill.LogisticRegressionCV if verb == "cv" else logitmill.LogisticRegression
    _load_kernels(folder, estimator, settings.get("solver", "auto"))
    keep, saved = settings.pop("keep", []), settings.pop("model", None)
    model = logitmill.load(saved).set_params(**settings) if saved else estimator(**settings)
    if verb == "stream":
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
        path = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(4096, use_threads=False))
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before, began, returned = _status("VmRSS"), time.perf_counter(), 0
    if verb == "predict":
        returned = model.predict_proba(path).nbytes
    elif verb == "predict_to":
        model.predict_to(path, folder / "out.parquet", keep)
    elif verb == "evaluate":
        model.evaluate(path, "y")
    else:
        model.fit(path, "y")
    result = {"added": _status("VmHWM") - before - returned, "seconds": time.perf_counter() - began}
    return result | {"passes": model.n_passes_, "first": [model.intercept_[0], model.coef_[0, 0]]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        try:
            print(json.dumps(_call(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), Path(name))))
        except logitmill.Error as error:
            print(json.dumps({"error": str(error)}))
