"""Make features with a DuckDB query, fit its stream, and score in SQL.

python examples/duckdb_features.py --rows 500000
"""

import argparse

import duckdb
import numpy as np
import pyarrow as pa

from logitmill import Features, LogisticRegression

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=500_000, help="customers")
rows = parser.parse_args().rows

rng = np.random.default_rng(0)
plan, order_counts = rng.choice(["free", "team", "business"], rows), 1 + rng.poisson(4, rows)
churned = 0.5 - 1.0 * np.log(order_counts) + 0.8 * (plan == "free") > rng.logistic(size=rows)
buyers = np.repeat(np.arange(rows), order_counts)

database = duckdb.connect()
database.register("customers", pa.table({"id": np.arange(rows), "plan": plan, "churned": churned}))
database.register("orders", pa.table({"id": buyers, "amount": rng.lognormal(3, 1, len(buyers))}))
database.execute("""
    CREATE VIEW features AS
    SELECT id, plan, churned, ln(count(*)) AS log_orders, ln(avg(amount)) AS log_basket
    FROM customers JOIN orders USING (id)
    GROUP BY ALL
""")

# The query runs once, and its result is never held whole.
model = LogisticRegression(alpha=0, std_errors="model", features=Features(exclude=["id"]))
model.fit(database.sql("FROM features"), "churned")
print(model.summary())

totals = database.sql(f"SELECT sum({model.to_sql('duckdb')}), count_if(churned) FROM features")
[(expected, actual)] = totals.fetchall()
print(f"\nScored in SQL: {expected:.0f} expected to churn, and {actual} did")
