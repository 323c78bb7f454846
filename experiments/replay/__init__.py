"""The `replay` workload: traffic from a model or a capture, sent across the testbed."""
