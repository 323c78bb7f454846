"""Generated round trips: of three clients to five servers, and between twelve players, with holes."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
rows = [(client, f"server{n}", random.integers(10, 400)) for client in ("ann", "bob", "cy") for n in range(1, 6)]
pd.DataFrame(rows, columns=["client", "server", "rtt_ms"]).to_csv("pings.csv", index=False)
places, names = random.uniform(0, 100, 12) + 1j * random.uniform(0, 100, 12), [f"player{n}" for n in range(1, 13)]
rtt_ms = np.where(random.random((12, 12)) < 0.4, np.nan, np.abs(places - places[:, None]).round(1))
pd.DataFrame(rtt_ms, names, names).to_csv("matrix.csv")
