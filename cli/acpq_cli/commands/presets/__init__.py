"""Commands on role loops and their presets."""
