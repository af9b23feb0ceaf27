"""Starting a backlog, which is a loop over tickets, and showing how its tickets stand."""
