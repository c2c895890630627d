"""The code in the README and the docs runs, on small files with the names that it uses."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitmill
from logitmill import LogisticRegression, plots
from logitmill.metrics import Metrics

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), 3000
    age, city = random.uniform(20, 70, rows), random.choice(["Oslo", "Paris", "Rome"], rows)
    event = ((age - 45) / 20 + (city == "Paris") + random.logistic(size=rows) > 0).astype(int)
    people = pd.DataFrame({"age": age, "city": city})
    clicks = people.assign(
        id=np.arange(rows), user_id=1, zip=random.integers(5, size=rows), url=city + "/", year=2025, clicked=event
    )
    for folder in ("clicks", "today", "test"):
        Path(folder).mkdir()
        clicks.assign(**({"churned": event} if folder == "test" else {})).to_parquet(f"{folder}/part.parquet")
    clicks.to_parquet("today.parquet")
    branches = random.choice(["b1", "b2", "b3"], rows)
    loans = people.assign(income=random.normal(5e4, 1e4, rows), branch=branches, default=event)
    Path("loans").mkdir()
    for path in ("loans.parquet", "loans/part.parquet"):
        loans.to_parquet(path)
    pd.DataFrame({"a": (age - 45) / 15, "b": random.normal(size=rows), "y": event}).to_parquet("numbers.parquet")
    people.assign(y=event).to_csv("bank-full.csv.gz", sep=";", index=False)
    people.assign(bought=event).to_csv("survey.csv", sep=";", decimal=",", index=False)
    return people


def taken_for_granted(page, block, people):
    """What an excerpt assumes that the reader already has."""
    if page.name == "evaluation.md" and "model.evaluate" in block:
        from matplotlib.figure import Figure

        model = LogisticRegression(features=["age", "city"]).fit("test/", "churned")
        return {"model": model, "ax": Figure().add_subplot()}
    if 'base="academic"' in block:
        return {"model": LogisticRegression(alpha=0).fit(people, np.resize(["academic", "general", "vocation"], 3000))}
    return {"LogisticRegression": LogisticRegression} if page.name in ("memory.md", "checkpoints.md") else {}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p.name != "cluster.md"], ids=lambda p: p.name)
def test_the_python_runs(page, files):
    names = {}
    for block in blocks(page):
        names |= taken_for_granted(page, block, files)
        exec(block, names)


def test_the_cluster_page_runs_with_local_addresses(files, tmp_path):
    from distributed import LocalCluster

    (block,) = blocks(ROOT / "docs" / "cluster.md")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        block = block.replace("tcp://SCHEDULER:8786", cluster.scheduler_address)
        block = re.sub("s3://bucket|/shared", str(tmp_path), block)
        assert "://" not in block.replace(cluster.scheduler_address, "")
        exec(block, {})
    assert len(pd.read_parquet("scores")) == len(files)


def test_the_guides_commands_run(files, run_cli):
    commands = re.findall(
        r"^    logitmill (.*)$", (ROOT / "docs" / "guide.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(commands) == 3
    for command in commands:
        result = run_cli(*shlex.split(command))
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_public_signature_can_be_inspected():
    owners = [Metrics, *(getattr(logitmill, name) for name in logitmill.__all__)]
    functions = [value for owner in owners for _, value in inspect.getmembers(owner, inspect.isfunction)]
    functions += [getattr(plots, name) for name in plots.__all__]
    returned = {function.__name__: inspect.signature(function).return_annotation for function in functions}
    assert (returned["summary"], returned["roc"]) == ("Summary", "Axes")
