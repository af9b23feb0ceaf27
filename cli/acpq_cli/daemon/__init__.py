"""Running a coordinator or a worker, with its logs, health and metrics."""
