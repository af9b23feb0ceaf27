"""A scripted ACP agent. It needs no model, and uses the standard library only."""
