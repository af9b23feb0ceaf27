"""Commands that start runs, and that act on runs and their changes."""
