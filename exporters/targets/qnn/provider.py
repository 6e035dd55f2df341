"""Has the QNN provider compile one model, in a process of its own: `python -m` this, with the provider's options.

The backend keeps the first chip that it is given for the life of its process.
"""

import json
import sys
from pathlib import Path

from ...inference.runtimes.qnn import open_session

# All in the working folder.
SOURCE, COMPILED, TRACE, ERROR = "model.onnx", "compiled.onnx", "qnn_op_trace.json", "error.txt"
_SETTINGS = {
    "ep.context_enable": 1,
    "ep.context_embed_mode": 1,
    "ep.context_file_path": COMPILED,
    "session.disable_double_qdq_remover": 1,  # it would put a scale of its own in the place of two of ours
}

if __name__ == "__main__":
    try:
        open_session(Path(SOURCE), json.loads(sys.argv[1]) | {"enable_framework_op_trace": "1"}, _SETTINGS)
    except Exception as error:  # ONNX Runtime's errors share no base class of their own
        Path(ERROR).write_text(str(error), "utf-8")
        sys.exit(1)
