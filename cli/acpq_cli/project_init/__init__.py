"""What `acpq init` finds in a repository and on this machine."""
