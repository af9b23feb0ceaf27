"""The private cluster that the first command starts: a supervisor, a broker and a node."""
