"""The rows of a run, which of them are a clip, and reading a clip's rows."""
