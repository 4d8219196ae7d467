"""Labels, outcome borders and curves. Each draws on all the tiles of a canvas at once."""
