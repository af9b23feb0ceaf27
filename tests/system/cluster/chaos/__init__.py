"""Runs under seeded faults. `python -m tests.system.cluster.chaos --help` has the long form."""
