"""Reading a simulator's model, states and terms. Workers import this: only `terms` needs torch."""
