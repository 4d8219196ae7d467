"""Ways to look at stored clips. Importing these modules does not import torch."""


class UsageError(Exception):
    """A command cannot do what was asked. The message names the cause and the fix."""
