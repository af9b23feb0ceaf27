"""Counting what agents' turns cost."""
