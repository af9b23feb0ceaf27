"""Flow hosts: warm child processes in which users' functions run, one at a time."""
