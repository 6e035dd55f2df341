"""Turns the board's program into one line, which Python runs as soon as it has read it."""

import base64
import zlib
from functools import cache

from ..flattening import Flattened
from . import server

# Any Python can read this, even Python 2. It never returns to the prompt, which would write a history file on leaving.
_START = """import os, sys
try:
    if sys.version_info < (3, 7):
        raise RuntimeError("This is Python " + sys.version.split()[0])
    sys.dont_write_bytecode = True
    os.environ["KERAS_HOME"] = os.devnull  # or importing TensorFlow writes a file of settings
    program = {{"__name__": "edgebake_board"}}
    exec({source!a}, program)
    program["serve"](requests)
except BaseException as error:
    sys.stderr.write("\\n%s: %s\\n" % (type(error).__name__, error))
    sys.stderr.flush()
    os._exit(1)
os._exit(0)
"""
_LINE = b"from base64 import b64decode as d; import zlib; requests = d(b'%b'); exec(zlib.decompress(d(b'%b')))\n"
# In the order in which they need each other when they are defined.
_PACKAGES = ("edgebake.records.", "edgebake.data.", "edgebake.inference.")


@cache
def server_source() -> str:
    flat = Flattened([{"threads": True}])
    flat.add(server.__name__, "serve")
    return f"{flat.import_lines()}\n\n{flat.code(*_PACKAGES)}"


def first_line(requests: bytes = b"") -> bytes:
    """Returns the line that starts the server. With `requests`, it answers those, and reads no others."""
    start = base64.b64encode(zlib.compress(_START.format(source=server_source()).encode()))
    return _LINE % (base64.b64encode(requests), start)
