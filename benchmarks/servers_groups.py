"""Prediction beside Vivaldi, and matchmaking beside scipy's complete linkage. PlanetLab needs LAGLAB_DATA."""

import os
import time
from pathlib import Path

import numpy as np
from laglab.analysis.servers import groups, matching, prediction
from laglab.analysis.servers.matrix import Matrix, read_matrix
from laglab.experiments.probes.internet import generate_sites


def predict(matrix: Matrix) -> None:
    print("predict: median relative error on unmeasured pairs, five draws (target: 5% with 32 neighbours, in 10 s)")
    for neighbours in (32, 16):
        for method in prediction.METHODS:
            started = time.monotonic()
            fits = [prediction.predict(matrix, method=method, neighbours=neighbours, seed=seed) for seed in range(5)]
            errors = " ".join(f"{fit.accuracy.median_relative_error:.2%}" for fit in fits)
            print(f"  {neighbours} neighbours, {method}: {errors}; {(time.monotonic() - started) / 5:.1f} s each")


def match() -> None:
    print("match: 2,000 generated players (target: 10 s)")
    sites = generate_sites(2000, np.random.default_rng(0))
    aims = [{"size": 10}, {"size": 200}, {"diameter_ms": 50}, {"diameter_ms": 200}]
    for aim in [*aims, {"size": 10, "diameter_ms": 100, "everyone": True}, {"diameter_ms": 100, "everyone": True}]:
        print(f"  {aim}")
        for method in matching.METHODS:
            started = time.monotonic()
            found = groups.match(Matrix(sites.names, sites.rtt_ms), method=method, **aim)
            best, seconds = found.groups.iloc[0], time.monotonic() - started
            print(f"    {method}: {len(best.players)} players within {best.diameter_ms:.1f} ms, {seconds:.1f} s")


if __name__ == "__main__":
    if "LAGLAB_DATA" in os.environ:
        predict(read_matrix(Path(os.environ["LAGLAB_DATA"]) / "rtt/planetlab-490-t1.tsv.gz"))
    match()
