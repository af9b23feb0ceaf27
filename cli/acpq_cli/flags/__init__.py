"""Groups of flags. A command takes a group by having a parameter of its type."""
