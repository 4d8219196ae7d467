"""Each kind of loop, turned into resets and steps. Only here are TensorDicts known."""
