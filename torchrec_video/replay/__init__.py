"""States to pictures. The drawing process imports no torch."""
