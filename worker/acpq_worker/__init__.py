"""Does the work: hosts agents and flow code."""
