"""The table of ops: one class defines each. Use them as `ops.Conv2D`."""

from .control import *
from .elementwise import *
from .layers import *
from .movement import *
from .reductions import *
