"""A coordinator's log lines, totals and metrics."""
