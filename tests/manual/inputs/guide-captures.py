"""A generated table of results, in which 100 ms costs 2 s."""

import random
from pathlib import Path

random.seed(1)
rows = [
    f"p{person},{rtt_ms},{20 + person + rtt_ms / 50 + random.gauss(0, 1):.2f}"
    for person in range(8)
    for rtt_ms in (0, 100, 200, 400)
]
Path("results.csv").write_text("\n".join(["participant,rtt_ms,time_s", *rows, ""]))
