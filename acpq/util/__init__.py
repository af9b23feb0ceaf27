"""Small helpers that know nothing of runs, agents or the broker."""
