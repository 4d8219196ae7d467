"""Rows from a TorchRL env and from its stored data."""
