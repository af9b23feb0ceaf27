"""Git plumbing that clients and workers share. Calls block, so run them in a thread."""
