"""Starting and steering role loops."""
