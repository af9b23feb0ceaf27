"""Confining agents and commands with bubblewrap.

`rules` decides which paths a job's process may read and write, `confinement` turns that into
bubblewrap's arguments, and `bubblewrap` finds the program.
"""
