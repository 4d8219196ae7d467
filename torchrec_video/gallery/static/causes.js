// How often each cause ends an episode, over the run.
