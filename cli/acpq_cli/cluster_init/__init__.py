"""Making the files of a secured cluster."""
