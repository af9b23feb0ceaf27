"""Loops, from the side of whoever defines and manages them."""
