"""The drawing process, which turns states into pictures. It imports no torch."""
