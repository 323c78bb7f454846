"""What `laglab servers` does, between its readers, its algorithms and the network."""
