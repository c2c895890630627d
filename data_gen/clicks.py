"""A click log: log-counts, and string columns with Zipf frequencies that may nest."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from logitmill.synthetic import Truth, draw_labels, wrap_numbers, write_row_groups

COUNT_NAMES = [f"n{column}" for column in range(13)]
LEVEL_COUNTS = np.geomspace(3, 100_000, 26).round().astype(int)
ZIPF_EXPONENT = 1.1
CHAINS = 6  # Where columns nest, column j is a function of column j + CHAINS.


def draw_zipf(rng: np.random.Generator, levels: int, rows: int) -> np.ndarray:
    frequency = np.arange(1, levels + 1) ** -ZIPF_EXPONENT
    return rng.choice(levels, size=rows, p=frequency / frequency.sum())


def write_clicks(path: Path, rows: int, *, row_group_rows: int, seed: int, nested_share: float = 0.0) -> Truth:
    """A share of the rows obeys the nesting; in the others every column is drawn on its own."""
    model = np.random.default_rng(seed)
    count_coef = model.normal(0, 0.15, len(COUNT_NAMES))
    effects = [model.normal(0, 0.25, count) for count in LEVEL_COUNTS]
    levels = [[f"{id_:08x}" for id_ in model.choice(2**32, count, replace=False)] for count in LEVEL_COUNTS]
    dictionaries = [pa.array(names) for names in levels]
    parents = [
        np.concatenate([np.arange(count), draw_zipf(model, count, children - count)])
        for count, children in zip(LEVEL_COUNTS, LEVEL_COUNTS[CHAINS:], strict=False)
    ]
    intercept = -1.0 - 1.2 * float(count_coef.sum())  # A log-count's mean is about 1.2.

    def draw(rng: np.random.Generator, positions: range) -> dict[str, pa.Array]:
        size = len(positions)
        counts = np.log1p(np.floor(rng.lognormal(1, 1.2, (len(COUNT_NAMES), size)))).astype(np.float32)
        codes = [draw_zipf(rng, count, size) for count in LEVEL_COUNTS]
        nests = rng.random(size) < nested_share
        for column in reversed(range(len(parents))):
            codes[column] = np.where(nests, parents[column][codes[column + CHAINS]], codes[column])
        margins = intercept + count_coef @ counts + sum(map(np.take, effects, codes, strict=True))
        return {
            **dict(zip(COUNT_NAMES, map(wrap_numbers, counts), strict=True)),
            **{f"c{column}": dictionaries[column].take(code) for column, code in enumerate(codes)},
            "y": wrap_numbers(draw_labels(rng, margins)),
        }

    write_row_groups(path, rows, row_group_rows, seed, draw)
    terms = [f"c{column}={level}" for column, names in enumerate(levels) for level in names]
    return Truth(COUNT_NAMES + terms, intercept, np.concatenate([count_coef, *effects]))
