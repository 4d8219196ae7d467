"""Starting one of the package's files as a program, without importing the package."""

from __future__ import annotations

import sys
from pathlib import Path

# Neither the file's folder nor the current one is searched, as a file there could hide a library.
_RUN = (
    "import sys; del sys.path[0], sys.argv[0]; import runpy; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def command_for(file: Path) -> list[str]:
    return [sys.executable, "-c", _RUN, str(file)]
