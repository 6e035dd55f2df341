import json

import numpy as np
from PIL import Image


def put(root, files):
    """Writes each relative name: text, bytes, JSON data, an array (as .npy or an image), or None for a blank image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (20, 10)).save(path)
        elif isinstance(content, np.ndarray):
            np.save(path, content) if path.suffix == ".npy" else Image.fromarray(content).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def coco(*annotations, names=("cat", "dog"), images=("a.jpg",)):
    """Images of 10 by 20 pixels, categories with the ids 3, 6, ..., and annotations of the first of each."""
    defaults = {"image_id": 0, "category_id": 3, "bbox": [1, 2, 3, 4]}
    return {
        "images": [{"id": index, "file_name": name, "height": 10, "width": 20} for index, name in enumerate(images)],
        "categories": [{"id": 3 * index, "name": name} for index, name in enumerate(names, 1)][::-1],
        "annotations": [{"id": index} | defaults | item for index, item in enumerate(annotations)],
    }


def rectangle(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]
