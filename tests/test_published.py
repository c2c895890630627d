"""Nine fits that textbooks and R packages print."""

import json
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pytest

from logitmill import ConvergenceWarning, Features, LogisticRegression

FITS = [
    "default",
    "default_book",
    "birthwt",
    "hsb2",
    "housing",
    "endometrial_firth",
    "endometrial_separation",
    "budworm",
    "budworm_interaction",
]


def fit(folder, entry):
    table = pyarrow.csv.read_csv(folder / entry["file"])
    for name, divisor in entry.get("divide_by", {}).items():
        table = table.set_column(table.column_names.index(name), name, pc.divide(table[name], divisor))
    features = Features(
        columns=[name for name in entry["features"] if ":" not in name],
        crosses=[name.split(":") for name in entry["features"] if ":" in name],
        categorical=list(entry["reference_levels"]),
        reference=entry["reference_levels"],
    )
    model = LogisticRegression(
        alpha=0, std_errors="model", weight_type="frequency", firth=entry["penalty"] == "Firth", features=features
    )
    return model.fit(table, entry["label"], entry.get("frequency_weight"), trials=entry.get("trials"))


def assert_prints_as(value, printed, gap=0.0):
    """Within half the last digit, or within the gap that was recorded for an exact refit."""
    last_digit = 10.0 ** Decimal(printed).as_tuple().exponent
    assert abs(value - float(printed)) <= max(0.5 * last_digit, 1.01 * gap)


@pytest.mark.parametrize("name", FITS)
def test_a_published_fit_is_reproduced(shared_data, name):
    folder = shared_data / "published"
    (entry,) = (each for each in json.loads((folder / "published.json").read_text())["fits"] if each["id"] == name)
    if name == "endometrial_separation":
        with pytest.warns(ConvergenceWarning, match="separation by 'NV':"):
            model = fit(folder, entry)
    else:
        model = fit(folder, entry)
    assert model.converged_ == (name != "endometrial_separation")

    summary, printed, refit = model.summary(base=entry.get("reference_class")), entry["printed"], entry["refit"]
    rows = {(row.get("class"), row["term"]): row for row in summary.table.to_pylist()}
    for column, key in [("estimate", "coef"), ("std_error", "se")]:
        by_class = printed[key] if isinstance(printed[key], dict) else {None: printed[key]}
        for label, values in by_class.items() if printed[key] else ():
            assert len(rows) == len(by_class) * len(values)
            for term, text in zip(printed["terms"], values, strict=True):
                if text == "Inf":
                    assert rows[label, term]["std_error"] == np.inf
                    continue
                units = refit[f"max_last_digit_units_{key}"] * 10.0 ** Decimal(text).as_tuple().exponent
                assert_prints_as(rows[label, term][column], text, min(units, refit[f"max_abs_diff_{key}"]))
    for key in {"deviance", "null_deviance"} & printed.keys():
        assert_prints_as(summary.statistics[key], printed[key])
