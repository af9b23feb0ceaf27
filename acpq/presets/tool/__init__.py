"""The command by which a role's agent emits events and keeps tasks and memory."""
