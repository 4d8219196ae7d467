"""The formats on the disk, and reading them without torch."""
