"""The rules of a loop. Only `upkeep` does I/O, and none of it reads a clock or users' values."""
