"""Reading a simulator's model, states and terms.

Workers import this package, so only `terms` and `contacts` may import torch at their top.
"""
