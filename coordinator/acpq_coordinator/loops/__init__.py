"""Loops. But for `upkeep`, this is rules: no I/O, no clock, and no look at any value."""
