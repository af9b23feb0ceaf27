"""Sending a notification to a target."""
