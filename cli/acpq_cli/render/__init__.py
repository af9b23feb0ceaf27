"""What commands show. Results go to stdout; progress, notices and errors to stderr."""
