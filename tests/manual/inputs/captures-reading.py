"""A generated capture of one game."""

from pathlib import Path

from laglab.captures import load_model, write_synthetic

write_synthetic(load_model(Path(__file__).parents[2] / "captures/model-format-1.json"), "game.pcap")
