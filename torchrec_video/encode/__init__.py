"""The frame pool, the encoder threads and a writer for each format."""
