"""The web page, and its server: one more user of `acpq.Client`."""
