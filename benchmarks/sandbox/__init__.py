"""What confinement costs."""
