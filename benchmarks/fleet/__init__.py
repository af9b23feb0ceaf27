"""A fleet of a thousand workers."""
