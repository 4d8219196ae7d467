"""Undoing what an env's `render()` does to its job, which never asked for the picture."""
