"""Rows from plain arrays, and from the envs of other libraries."""
