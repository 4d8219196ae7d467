"""Loggers as destinations: each takes a finished temporary file by its backend's best route."""
