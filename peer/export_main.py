"""`python -m peer.export_main WEIGHTS OUT MODEL '[SHAPE, CLASSES]'`, which `launcher export` calls."""

import json
import sys
from pathlib import Path

from peer.export import export
from protocol.errors import InputError

if __name__ == "__main__":
    weights, out, model, data = sys.argv[1:]
    shape, classes = json.loads(data)
    try:
        export(Path(weights), Path(out), model, tuple(shape), classes)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
