"""Delivering the cluster's notifications to the targets in this machine's settings."""
