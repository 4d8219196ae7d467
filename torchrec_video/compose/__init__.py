"""Pixels to a uint8 RGB canvas. Tensors in, tensors out: no I/O and no threads."""
