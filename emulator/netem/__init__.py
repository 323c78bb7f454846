"""The netem engine: the kernel's own emulator, one on an ifb device for each queue."""
