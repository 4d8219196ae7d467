"""What is drawn over the pictures. Each overlay draws on all the tiles of a canvas at once."""
