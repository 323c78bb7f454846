"""Game servers over their real protocols: the prober, an emulated Internet, and the workloads that use both."""
