"""Where the time of a whole command goes, and how much of it no tuning of ours can remove."""
