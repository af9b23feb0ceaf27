"""Commands on scheduled loops."""
