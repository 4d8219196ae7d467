"""Threads, the queues between them, and finishing work when the process ends."""
