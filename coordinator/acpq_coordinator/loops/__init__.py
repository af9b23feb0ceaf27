"""The rules of a loop. They do no I/O, read no clock and look at no values."""
