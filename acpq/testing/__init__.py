"""Tools for testing flows and clients without a model."""
