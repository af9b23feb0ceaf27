"""One module for each family of commands. A function returns its exit code, or None for 0."""
