"""The quick way for the steps between clips: many at a time, in one buffer."""
