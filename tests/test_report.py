import base64
import json
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, roc_auc_score

from logitmill import Error, LogisticRegression, LogisticRegressionCV, plots
from logitmill.report import render_report, write_report

HOSTILE = ["<script>alert(1)</script>", r"$\nope{$", "[red]", "\x1b[31mred", "_東京"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, payload = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            self.pictures[dict(attributes)["alt"]] = "".join(
                ElementTree.fromstring(base64.b64decode(payload)).itertext()
            )

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=1000), rng.integers(0, 5, 1000)
    y = x + level / 2 - 1 > rng.logistic(size=1000)
    return pa.table({"x": 10 * x, "c": np.array(HOSTILE)[level], "w": rng.random(1000), "y": y})


@pytest.fixture(scope="module")
def model(table):
    return LogisticRegression().fit(table, "y", "w")


def test_names_stay_text_in_the_page_its_plots_and_the_terminal(table):
    found = LogisticRegression().fit(table, "c").evaluate(table, "c")
    page = Page(html := render_report(found, title=HOSTILE[0]))
    assert not page.tags & {"script", "link"} and "\x1b" not in html + str(found)
    for shown in (*HOSTILE[:3], r"\x1b[31mred", HOSTILE[4]):
        assert shown in page.text and shown in str(found) and shown[:7] in page.pictures["ROC"]


def test_a_cross_validated_model_gets_every_picture(table):
    found = LogisticRegressionCV(alphas=[10, 1, 0.1], cv=3).fit(table, "y").evaluate(table, "y")
    page = Page(render_report(found))
    assert set(page.pictures) == {
        *("ROC", "Precision and recall", "Calibration", "Sigmoid"),
        *("Coefficients", "Convergence", "Penalty path", "Choice of penalty"),
    }
    assert f"{found.auc:.4f}" in page.text and "threshold 0.5" in page.pictures["Sigmoid"]


def test_plots_draw_the_numbers_on_the_given_axes(table, model):
    found, (left, right) = model.evaluate(table, "y"), Figure().subplots(1, 2)
    assert plots.roc(found, left, threshold=0.3) is left
    curve, mark = left.lines[:2]
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(found.auc, abs=1e-3)
    rates = confusion_matrix(table["y"], model.predict(table, 0.3), normalize="true")
    np.testing.assert_allclose(mark.get_xydata()[0], rates[:, 1])
    plots.coefficients(model, right, own_units=True)
    drawn = dict(zip((text.get_text() for text in right.get_yticklabels()), right.lines[0].get_xdata(), strict=True))
    assert next(iter(drawn)) == "x" and drawn["c=[red]"] == model.coef_[0, model.terms_.index("c=[red]")]
    with pytest.raises(Error, match="no penalty path"):
        plots.penalty_path(model, left)
    with pytest.raises(Error, match="evaluate"):
        plots.roc(model, left)


def test_intervals_are_those_of_the_summary(table):
    model = LogisticRegression(alpha=0, std_errors="model", features=["x"]).fit(table, "y")
    row = model.summary().table.to_pylist()[1]
    (segment,) = plots.coefficients(model, Figure().add_subplot()).collections[0].get_segments()
    np.testing.assert_allclose(segment[:, 0], np.array([row["lower"], row["upper"]]) * np.std(table["x"].to_numpy()))


def test_a_missing_extra_is_named(table, model, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(Error, match="'plot' extra"):
        write_report(model.evaluate(table, "y"), tmp_path / "a.html")


def test_the_command_uses_the_training_columns_and_spares_its_inputs(table, model, run_cli, tmp_path):
    pq.write_table(table, data := tmp_path / "a.parquet")
    model.save(saved := tmp_path / "model")
    done = run_cli("evaluate", saved, data, "--json", "--threshold", 0.31415, "--report", tmp_path / "a.html")
    assert done.returncode == 0, done.stderr
    found, p = json.loads(done.stdout), model.predict_proba(table)[:, 1]
    assert found["auc"] == pytest.approx(roc_auc_score(table["y"], p, sample_weight=table["w"]))
    expected = confusion_matrix(table["y"], p > 0.31415, sample_weight=table["w"])
    np.testing.assert_allclose(found["confusion_matrix"], expected)
    assert "threshold 0.31415" in Page((tmp_path / "a.html").read_text("utf-8")).pictures["Sigmoid"]
    assert f"{roc_auc_score(table['y'], p):.6f}" in run_cli("evaluate", saved, data, "--unweighted").stdout
    for target in (saved, data):
        refused = run_cli("evaluate", saved, data, "--report", target)
        assert (refused.returncode, refused.stdout) == (1, "") and "one of the inputs" in refused.stderr
    with pytest.raises(Error, match="one of the inputs"):
        write_report(model.evaluate(data, "y"), data)
    assert pq.read_table(data).equals(table)
