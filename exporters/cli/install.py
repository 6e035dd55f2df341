"""edgebake install: fetches a tool that cannot come from a package index."""

import argparse

from ..engine.locations import cache_folder
from ..targets.edgetpu import install


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", choices=["edgetpu-compiler"], help="Google's closed-source compiler, version 16.0")
    parser.add_argument("--cache", metavar="DIR", help="unpack under DIR/tools; builds must use the same cache")
    parser.add_argument("--url", default=install.URL, help="a copy of the archive; its checksum must be the same")


def run(args: argparse.Namespace) -> int:
    compiler = install.install_compiler(cache_folder(args.cache), args.url, install.SHA256)
    print(f"Edge TPU compiler {compiler.version} is installed at {compiler.path}")
    return 0
