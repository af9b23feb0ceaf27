"""Role loops: loading presets, and the rules by which their roles take turns."""
