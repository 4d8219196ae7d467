"""Reading a simulator's model and states. A batch's workers import this, and it needs no torch."""
