"""The worktrees on this host: making them, saving their changes, and removing them."""
