"""From a preset's files to a checked preset."""
