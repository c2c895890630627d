import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import threadpoolctl
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def single_threaded_peers():
    """On a busy machine, BLAS's spinning threads slow the reference fits a hundredfold."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture
def shared_data():
    """Public data sets that are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture
def t8():
    """Eight rows whose unpenalised fit is: intercept -ln 3, slope 2 ln 3."""
    return pa.table({"x": [0.0, 0, 0, 0, 1, 1, 1, 1], "y": [1, 0, 0, 0, 1, 1, 1, 0]})


@pytest.fixture
def run_cli():
    def run(*arguments, **options):
        command = [sys.executable, "-m", "logitmill", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run
