"""Starting, following, retrying and cleaning runs."""
