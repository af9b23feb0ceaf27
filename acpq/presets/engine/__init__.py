"""The rules by which a role loop's roles take turns."""
