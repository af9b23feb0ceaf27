"""Flows as their authors write them, and how they become data."""
