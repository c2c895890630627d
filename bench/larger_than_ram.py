"""Fit one very large dense workload within a limit, beside the time of just reading it.

python -m data_gen tall huge.parquet --rows 215000000
python -m bench.larger_than_ram huge.parquet
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.clock import Clock
from logitmill import LogisticRegression

LIMIT = "512MB"


def decode(path: Path) -> None:
    """As quickly as pyarrow can: a row group for each core, and a column at a time."""
    footer = pq.read_metadata(path)

    def row_group(number: int) -> None:
        with pq.ParquetFile(path, metadata=footer, pre_buffer=False) as file:
            for column in range(footer.num_columns):
                file.reader.read_row_groups([number], [column], use_threads=False)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(row_group, range(footer.num_row_groups)))


def main(path: Path) -> None:
    warm_up = next(pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16).iter_batches(60_000))
    LogisticRegression().fit(warm_up, "y")
    fitting, reading = Clock(), Clock()
    with fitting:
        model = LogisticRegression(memory_limit=LIMIT, progress=False).fit(path, "y")
    with reading:
        decode(path)
    truth = json.loads(path.with_suffix(".truth.json").read_text())
    error = np.abs(np.r_[model.intercept_ - truth["intercept"], model.coef_[0] - truth["coef"]]).max()
    print(
        f"{pq.read_metadata(path).num_rows:,} rows, {path.stat().st_size / 1e9:.1f} GB: "
        f"{fitting.seconds:.1f} s, passes: {model.n_passes_}, adding {fitting.peak_bytes / 1e6:.0f} MB of {LIMIT}. "
        f"One read takes {reading.seconds:.1f} s. No coefficient is more than {error:.1e} from the true one."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
