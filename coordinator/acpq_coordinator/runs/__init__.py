"""The rules of a run: how it walks its graph."""
