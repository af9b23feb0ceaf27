"""Doing the step that a job asks for."""
