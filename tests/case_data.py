"""Finds the cases of the checks, which are kept outside the repository."""

import os
import sys
from pathlib import Path

DATA = Path(os.environ.get("SKEIN_CASES") or Path(__file__).resolve().parents[2] / "shared/data")


def require(*names):
    """End the check unless each of these files or folders is in DATA and is not empty."""
    for path in (DATA / name for name in names):
        if not any(file.is_file() and file.stat().st_size for file in [path, *path.rglob("*")]):
            sys.exit(f"{path} is missing or empty: set SKEIN_CASES to the folder of the cases")
