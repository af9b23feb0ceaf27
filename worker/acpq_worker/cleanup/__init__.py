"""Removing from the worker's home what no run needs any more."""
