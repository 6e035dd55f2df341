"""Second Pythons that stand for boards. Their interpreter is real, and a `sitecustomize` gives it a fault."""

import shlex
import textwrap

from tests.clients.conftest import client

_WRAPPED = """
import os, time
import tflite_runtime.interpreter as library
real, runs = library.Interpreter, []

class Interpreter(real):
{}

library.Interpreter = Interpreter
"""
SOUND = "pass"
WRONG = "def get_tensor(self, index): return super().get_tensor(index)[..., ::-1]"
SLOW = "def invoke(self): time.sleep(0.02); super().invoke()"
DIES = "def invoke(self): runs.append(1); os._exit(9) if len(runs) == 5 else super().invoke()"
HANGS = "def invoke(self): time.sleep(600)"
# Under this one, a file with one scale for each tensor is the faster, which on this machine it is not.
SLOW_PER_CHANNEL = """
def invoke(self):
    scales = [len(tensor["quantization_parameters"]["scales"]) for tensor in self.get_tensor_details()]
    time.sleep(0.01 * (max(scales) > 1))
    super().invoke()
"""
# A stand-in for a Coral: it runs the CPU twin in the place of the compiled file, and only if it is given the delegate.
CORAL = """
import ctypes
ctypes.CDLL = lambda name: type("Library", (), dict(tflite_plugin_create_delegate=None))
library.load_delegate = lambda name, options: "the delegate"
def __init__(self, model_content, experimental_delegates=(), **options):
    assert b"edgetpu-custom-op" in model_content and experimental_delegates == ["the delegate"]
    super().__init__({twin!r}, **options)
"""


def board(folder, fault=SOUND):
    """Returns the command of a board whose interpreter has these methods. The same folder gives the same command."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(_WRAPPED.format(textwrap.indent(fault, "    ")))
    return shlex.join(["env", f"PYTHONPATH={folder}", str(client("tflite-runtime"))])


def like_ssh(command, before=""):
    """Returns a command that joins its words and has a shell read them again, as ssh does, after running `before`."""
    return shlex.join(["sh", "-c", f'{before}\nexec sh -c "$*"', "ssh"]) + f" {command}"
