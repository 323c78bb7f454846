"""`python -m laglab` is the `laglab` command."""

from importlib import import_module

# By name: the five source folders lie inside this package only once it is installed.
import_module("laglab.harness.cli.main").main()
