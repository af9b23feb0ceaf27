"""The ACP server: acpq as an editor's agent."""
