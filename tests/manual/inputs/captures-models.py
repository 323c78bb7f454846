"""Generated captures of a smaller and a larger game."""

from laglab.captures import TrafficModel, write_synthetic

for name, size in (("two-players", 60), ("three-players", 90)):
    flow = {"fitted_packets": 0, "payload_bytes": {size: 3, size + 20: 1}, "gaps_ms": [49, 51]}
    write_synthetic(TrafficModel(protocol="udp", port=27960, up=flow, down=flow), f"{name}.pcap", duration_s=10)
