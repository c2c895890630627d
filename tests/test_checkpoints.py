import os
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from logitmill import Error, LogisticRegression, LogisticRegressionCV
from logitmill.engine import journal
from tests.streaming import before_pass, bits, interrupt, make_table, write

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.ConvergenceWarning")
T8_RIDGE = [-0.3343601988, 0.6687203975]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(make_table(30_000, 4, levels=20), tmp_path_factory.mktemp("data") / "a.parquet", row_group_size=4000)


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (LogisticRegression, {}),
        (LogisticRegression, {"solver": "gd", "max_iter": 10}),
        (LogisticRegression, {"solver": "sgd", "max_iter": 5}),
        (LogisticRegressionCV, {"alphas": 3, "cv": 2}),
    ],
)
def test_kills_at_random_moments_change_no_bit(path, tmp_path, estimator, settings):
    def fit(checkpoint):
        return estimator(checkpoint=checkpoint, **settings).fit(path, "y")

    expected, began = bits(fit(None)), time.perf_counter()
    assert bits(fit(tmp_path / "whole")) == expected
    for trial, shares in enumerate(np.random.default_rng(0).random((6, 2)) * (time.perf_counter() - began)):
        for delay in shares:
            if not (child := os.fork()):
                try:
                    fit(tmp_path / str(trial))
                finally:
                    os._exit(0)
            time.sleep(delay)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        assert bits(fit(tmp_path / str(trial))) == expected


def test_only_the_interrupted_pass_is_lost(path, tmp_path, monkeypatch):
    model = LogisticRegression(solver="gd", max_iter=8)
    passes = model.fit(path, "y").n_passes_
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_pass(patch, 5, interrupt)
        model.set_params(checkpoint=tmp_path).fit(path, "y")
    assert model.fit(path, "y").n_passes_ == passes - 4


@pytest.mark.parametrize("settings", [{"warm_start": True}, {"checkpoint": "folder"}])
def test_a_fit_stopped_after_one_step_continues(t8, tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    model = LogisticRegression(max_iter=1, **settings).fit(t8, "y")
    assert not model.converged_
    model.set_params(max_iter=None).fit(t8, "y")
    assert [model.intercept_[0], model.coef_[0, 0]] == pytest.approx(T8_RIDGE, abs=1e-9)


def test_other_data_and_other_settings_are_refused(t8, tmp_path):
    LogisticRegression(checkpoint=tmp_path).fit(t8, "y")
    with pytest.raises(Error, match=r"other settings: alpha was 1\.0 and is now 2\.0"):
        LogisticRegression(alpha=2, checkpoint=tmp_path).fit(t8, "y")
    with pytest.raises(Error, match="other data: 'x' has changed"):
        LogisticRegression(checkpoint=tmp_path).fit(t8[1:], "y")


def test_any_file_may_be_torn(path, tmp_path):
    model = LogisticRegression(checkpoint=tmp_path)
    expected = bits(model.fit(path, "y"))
    for file in sorted(tmp_path.iterdir(), reverse=True):  # A torn manifest takes the progress with it.
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        assert bits(model.fit(path, "y")) == expected
        assert model.n_passes_ <= 1


def test_a_full_journal_stops_growing_and_keeps_the_progress(path, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MOST_BYTES", 1)
    model = LogisticRegression(solver="gd", max_iter=6, checkpoint=tmp_path)
    first = model.fit(path, "y").objective_
    assert len(list(tmp_path.glob("record-*"))) == 1
    assert model.fit(path, "y").objective_ < first


def test_a_checkpoint_of_format_1_gives_a_later_release_its_start(t8, tmp_path):
    """The fixture is a finished fit by another release. From scratch, one step is far from enough."""
    shutil.copytree(Path(__file__).parent / "fixtures" / "checkpoint-1", tmp_path / "old")
    model = LogisticRegression(max_iter=1, checkpoint=tmp_path / "old").fit(t8, "y")
    assert [model.intercept_[0], model.coef_[0, 0]] == pytest.approx(T8_RIDGE, abs=1e-9)


def test_a_limit_too_small_to_resume_in_is_refused_with_the_smallest_that_is_not(tmp_path):
    path = write(make_table(120_000, 300), tmp_path / "wide.parquet", row_group_size=20_000, use_dictionary=False)

    def fit(mebibytes):
        return LogisticRegression(memory_limit=f"{mebibytes}MiB", checkpoint=tmp_path / "run").fit(path, "y")

    expected = bits(fit(1000))
    with pytest.raises(Error, match="301 coefficients") as refusal:
        fit(70)
    enough = int(re.search(r"about (\d+)MiB", str(refusal.value))[1])
    with pytest.raises(Error, match="too small"):
        fit(int(0.95 * enough))
    assert bits(fit(enough)) == expected
