"""Generated captures: one game, as both of its ends saw it, and a folder of two more."""

from pathlib import Path

from laglab.captures import load_model, write_synthetic

model = load_model(Path(__file__).parents[2] / "captures/model-format-1.json")
for name, seed in {"game": 0, "client": 0, "server": 0, "games/monday-1": 1, "games/monday-2": 2}.items():
    write_synthetic(model, f"{name}.pcap", seed=seed)
