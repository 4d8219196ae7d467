"""From stored states to finished videos. The drawing process imports this, and no torch."""
