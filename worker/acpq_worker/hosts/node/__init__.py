"""The flow host for acpx's flows: a Node process for each run, and the worker's side of it."""
