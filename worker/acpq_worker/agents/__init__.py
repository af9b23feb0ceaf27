"""The ACP client: agents' processes, their sessions, and the turns in those sessions."""
