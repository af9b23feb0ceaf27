"""Decides what happens next. It never runs users' code."""
