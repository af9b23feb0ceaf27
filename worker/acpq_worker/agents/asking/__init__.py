"""Making a known agent ask before it acts, whatever its own settings allow.

Each agent has a module here, which the `asking` of its spec in the table of agents names. The
modules read the user's settings, so that denials stay in force, and never write to them.
"""
