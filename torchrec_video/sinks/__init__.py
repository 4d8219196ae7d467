"""Where frames end up: a writer for each format, and a destination for each place."""
