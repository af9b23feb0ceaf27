"""Runs under seeded faults. `python -m tests.cluster.chaos --help` tells of the long form."""
