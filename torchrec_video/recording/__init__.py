"""The state behind a `Recorder` and its clones: capture, composition and sinks, wired together."""
