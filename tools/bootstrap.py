"""python3 tools/bootstrap.py [demo | test | dev] [ARGUMENTS]

Installs the pinned toolchain into .venv, then builds the demo or runs the tests. It needs only Python and pip.
"""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"
# What each action installs, and what it then runs.
ACTIONS = {
    "demo": ("convert", ["-m", "edgebake", "build", "recipe=demo"]),
    "test": ("dev", ["-m", "pytest", "--numprocesses=2", "--dist=loadfile"]),
    "dev": ("dev", []),
}


def install(extras: str) -> None:
    pins = ROOT / "constraints.txt"
    wanted = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    done = ENVIRONMENT / f"installed-{extras}"
    if done.exists() and done.read_text() == wanted:
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing edgebake[{extras}] into {ENVIRONMENT}. The first time, that is several GB.", flush=True)
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--constraint", str(pins), "--editable", f".[{extras}]"]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit("pip could not install the toolchain; its message is above.")
    done.write_text(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before anything is installed)
        sys.exit("edgebake needs Python 3.11 or later.")
    action, *arguments = sys.argv[1:] or ["demo"]
    if action not in ACTIONS:
        sys.exit(__doc__)
    extras, command = ACTIONS[action]
    install(extras)
    # pip compiles what it copies, but an editable install stays where it is.
    subprocess.run([PYTHON, "-m", "compileall", "-q", "exporters", "patches"], cwd=ROOT, check=False)
    return subprocess.run([str(PYTHON), *command, *arguments], cwd=ROOT, check=False).returncode if command else 0


if __name__ == "__main__":
    sys.exit(main())
