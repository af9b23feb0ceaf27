"""Git plumbing that clients and workers share. It blocks, so callers run it in a thread."""
