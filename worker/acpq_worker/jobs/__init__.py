"""Taking a job from its queue, claiming it, and reporting its result."""
