"""Where finished clips go: folders, loggers and the window."""
