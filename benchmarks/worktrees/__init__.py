"""What worktrees cost, beside git itself."""
