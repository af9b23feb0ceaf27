"""Long and heavy runs, which start only when they are named."""
