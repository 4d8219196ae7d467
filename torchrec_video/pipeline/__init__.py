"""The bounded hand-over from the env's thread and device to a background thread on the host."""
