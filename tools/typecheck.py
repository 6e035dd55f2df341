"""Runs mypy on the source. It cannot follow the package-dir mapping, so it gets links laid out as installed."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "edgebake")
        package.mkdir()
        for source in (*(ROOT / "exporters").iterdir(), ROOT / "patches"):
            (package / source.name).symlink_to(source)
        Path(folder, "tools").symlink_to(ROOT / "tools")
        options = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
        command = [sys.executable, "-m", "mypy", *map(str, options), "--explicit-package-bases", "edgebake", "tools"]
        return subprocess.run(command, cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
