"""Each module writes the page of its name in `docs/reference/generated/`."""
