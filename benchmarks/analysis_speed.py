"""`laglab analyze` on 100,000 generated rows, beside one clustered line by bare pandas and statsmodels."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROWS, TARGET_S = 100_000, 15
PEER = """
import sys, pandas, statsmodels.api as sm
read = {"csv": pandas.read_csv, "xlsx": pandas.read_excel, "parquet": pandas.read_parquet}
table = read[sys.argv[1].rpartition(".")[2]](sys.argv[1])
groups = {"groups": pandas.factorize(table.user)[0]}
sm.OLS(table.time, sm.add_constant(table.latency)).fit(cov_type="cluster", cov_kwds=groups).conf_int()
"""
BY_USER = ["--subject", "user"]
CASES = {
    "line": ("csv", ["--outcome", "time"]),
    "line, 500 subjects": ("csv", ["--outcome", "time", *BY_USER]),
    "line, subjects, matches and jitter": (
        "csv",
        ["--outcome", "time", *BY_USER, "--match", "match", "--interaction", "jitter"],
    ),
    "line, every latency different": ("csv", ["--outcome", "time", "--latency", "measured"]),
    "logistic, subjects": ("csv", ["--outcome", "won", *BY_USER]),
    "count, subjects": ("csv", ["--outcome", "kills", *BY_USER]),
    "ordinal": ("csv", ["--outcome", "rating"]),
    "censored": ("csv", ["--outcome", "time", "--limit", "13"]),
    "line, subjects, Parquet": ("parquet", ["--outcome", "time", *BY_USER]),
    "line, subjects, xlsx": ("xlsx", ["--outcome", "time", *BY_USER]),
    "line, subjects, with report.html": ("csv", ["--outcome", "time", *BY_USER, "--out", "report.html"]),
}


def generated() -> pd.DataFrame:
    random = np.random.default_rng(1)
    user, latency = random.integers(0, 500, ROWS), random.choice(np.arange(0, 401, 40), ROWS)
    cost = random.normal(0.5, 0.1, 500)[user] * latency / 100
    columns = {"user": [f"user{number}" for number in user], "match": np.arange(ROWS) // 4, "latency": latency}
    columns |= {
        "measured": (latency + random.uniform(0, 40, ROWS)).round(4),
        "jitter": random.choice([0, 10, 20], ROWS),
    }
    columns["time"] = (10 + cost + random.normal(size=ROWS)).round(6)
    columns["won"] = (random.logistic(size=ROWS) > cost - 1).astype(int)
    columns["kills"] = random.poisson(6 * np.exp(-cost / 3))
    columns["rating"] = 1 + np.searchsorted([-3, -1.5, 0, 1], random.logistic(size=ROWS) - cost)
    return pd.DataFrame(columns)


def timed(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    start, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.monotonic() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), generated()
        table.to_csv(folder / "rows.csv", index=False)
        table.to_parquet(folder / "rows.parquet")
        table.to_excel(folder / "rows.xlsx", index=False)
        peers = {kind: timed(["-c", PEER, f"rows.{kind}"], folder)[0] for kind in ("csv", "parquet", "xlsx")}
        print(f"{ROWS:,} rows of {table.shape[1]} columns; the target is under {TARGET_S} s.")
        print(f"{'':38}clock s   CPU s  peer s  ratio")
        for case, (kind, options) in CASES.items():
            clock, cpu = timed(["-m", "laglab", "analyze", f"rows.{kind}", "--json", *options], folder)
            missed = "  over the target" if clock >= TARGET_S else ""
            print(f"{case:38}{clock:7.1f}{cpu:8.1f}{peers[kind]:8.1f}{clock / peers[kind]:7.1f}{missed}", flush=True)


if __name__ == "__main__":
    main()
