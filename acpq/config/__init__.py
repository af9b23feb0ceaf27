"""What a user can set: files, environment variables, and the table of agents."""
