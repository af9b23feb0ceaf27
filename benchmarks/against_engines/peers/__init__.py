"""The same flow in each engine. These run in the engines' own environment, which has no acpq."""
