"""`acpq.Client`, on which every front end is built."""
