"""Testbeds: where a trial's hosts and router come from."""
