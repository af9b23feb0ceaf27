"""Following a run or a loop at the terminal until it ends."""
