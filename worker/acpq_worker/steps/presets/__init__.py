"""The steps of a role loop."""
