"""Episode statistics and triggers: which frames go into which clip."""
