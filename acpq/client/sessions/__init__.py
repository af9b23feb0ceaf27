"""Saved sessions: conversations with an agent that outlast a run."""
