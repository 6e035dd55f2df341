"""TASK MODEL IMAGE...: what MediaPipe finds with its default options, under the keys that `predict` uses."""

import json
import sys

import mediapipe as mp
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision
from PIL import Image

task, model, *files = sys.argv[1:]
pictures = [mp.Image(mp.ImageFormat.SRGB, np.array(Image.open(file).convert("RGB"))) for file in files]
base, found = BaseOptions(model_asset_path=model), []


def described(categories):
    return {"pred_scores": [c.score for c in categories], "names": [c.category_name for c in categories]}


if task == "classify":
    with vision.ImageClassifier.create_from_options(vision.ImageClassifierOptions(base)) as classifier:
        for picture in pictures:
            (head,) = classifier.classify(picture).classifications
            found.append(described(head.categories[:10]) | {"pred_labels": [c.index for c in head.categories[:10]]})
elif task == "semantic":
    options = vision.ImageSegmenterOptions(base, output_category_mask=True)
    with vision.ImageSegmenter.create_from_options(options) as segmenter:
        for picture in pictures:
            result = segmenter.segment(picture)
            classes = result.category_mask.numpy_view().squeeze()
            # With a single map, it marks the foreground with 0 and the rest with 255.
            classes = classes if len(result.confidence_masks) > 1 else (classes == 0).astype(int)
            found.append({"pred_masks": classes.tolist(), "names": list(segmenter.labels)})
else:
    with vision.ObjectDetector.create_from_options(vision.ObjectDetectorOptions(base)) as detector:
        for picture in pictures:
            # It merges the objects that have the same box.
            objects = [(c, item.bounding_box) for item in detector.detect(picture).detections for c in item.categories]
            objects.sort(key=lambda pair: -pair[0].score)
            boxes = [box for _, box in objects]
            corners = [[b.origin_x, b.origin_y, b.origin_x + b.width, b.origin_y + b.height] for b in boxes]
            found.append(described([category for category, _ in objects]) | {"pred_boxes": corners})
print(json.dumps(found))
