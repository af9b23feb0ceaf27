"""The ACP client: agents' processes, the sessions in them, and the turns of those."""
