"""Coding agents as durable, distributed jobs."""
