"""Imperfect detections for a COCO file, and plain pycocotools' AP on them."""

import contextlib
import copy
import io

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def load(content):
    coco = COCO()
    coco.dataset = copy.deepcopy(content)
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def sorted_images(content):
    return sorted(content["images"], key=lambda image: image["file_name"])


def make_scenes(seed, image_count=12, keypoint_count=17):
    """Overlapping triangles in three classes, with crowds, empty images and objects without keypoints."""
    random = np.random.default_rng(seed)
    images, annotations = [], []
    for image_id in range(1, image_count + 1):
        images.append({"id": image_id, "file_name": f"{image_id:03}.jpg", "height": 48, "width": 64})
        for _ in range(random.integers(0, 8)):
            x, y, width, height = random.uniform([0, 0, 12, 12], [24, 16, 40, 32]).tolist()
            flags = random.integers(0, 3, keypoint_count) * (random.random() < 0.8)
            points = np.column_stack([random.uniform([x, y], [x + width, y + height], (keypoint_count, 2)), flags])
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": int(random.choice([2, 5, 9])),
                    "bbox": [x, y, width, height],
                    "area": width * height / 2,
                    "iscrowd": int(random.random() < 0.15),
                    "segmentation": [[x, y, x + width, y, x, y + height]],
                    "keypoints": points.ravel().tolist(),
                    "num_keypoints": int(np.count_nonzero(flags)),
                }
            )
    categories = [{"id": 9, "name": "cow"}, {"id": 2, "name": "cat"}, {"id": 5, "name": "dog"}]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def detect(content, task, seed, noise=0.05, clutter=6):
    """Yields a prediction per image: its objects, shaken, lost or doubled, among clutter. Scores tie, as in INT8."""
    coco, random = load(content), np.random.default_rng(seed)
    category_ids = sorted(coco.cats)
    point_count = len(content["annotations"][0].get("keypoints", [])) // 3
    for image in sorted_images(content):
        height, width = image["height"], image["width"]
        sources = [item for item in coco.imgToAnns[image["id"]] for _ in range(random.choice([0, 1, 1, 1, 2]))]
        count = len(sources) + int(random.integers(0, clutter + 1))
        labels = random.integers(0, len(category_ids), count)
        corners = random.uniform(0, 0.6, (count, 2)) * [width, height]
        boxes = np.hstack([corners, corners + random.uniform(0.05, 0.4, (count, 2)) * [width, height]])
        scores = random.uniform(0.01, 0.4, count)
        points = random.uniform(0, 1, (count, point_count, 3)) * [width, height, 1]
        masks = np.zeros((count, height, width) if task == "segment" else 0, bool)
        for row, source in enumerate(sources):
            x, y, w, h = source["bbox"]
            labels[row], scores[row] = category_ids.index(source["category_id"]), random.uniform(0.1, 1)
            boxes[row] = [x, y, x + w, y + h] + random.normal(0, noise, 4) * [w, h, w, h]
            if task == "pose":
                true_points = np.reshape(source["keypoints"], (-1, 3))
                spots = np.where(true_points[:, 2:] > 0, true_points[:, :2], [x + w / 2, y + h / 2])
                points[row, :, :2] = spots + random.normal(0, noise * 0.7, (point_count, 2)) * [w, h]
            if task == "segment":
                masks[row] = np.roll(coco.annToMask(source), round(random.normal(0, noise) * w), axis=1)
        for row in range(len(sources), len(masks)):
            left, top, right, bottom = boxes[row].astype(int)
            masks[row, top:bottom, left:right] = True
        prediction = {
            "pred_labels": labels,
            "pred_scores": (np.ceil(scores * 32) / 32).astype(np.float32),
            "pred_boxes": boxes.astype(np.float32),
        }
        yield prediction | {"pose": {"pred_keypoints": points}, "segment": {"pred_masks": masks}}.get(task, {})


def to_results(content, predictions):
    category_ids = sorted(category["id"] for category in content["categories"])
    results = []
    for image, prediction in zip(sorted_images(content), predictions, strict=True):
        for row, (left, top, right, bottom) in enumerate(prediction["pred_boxes"].tolist()):
            result = {
                "image_id": image["id"],
                "category_id": category_ids[prediction["pred_labels"][row]],
                "score": float(prediction["pred_scores"][row]),
                "bbox": [left, top, right - left, bottom - top],
            }
            if "pred_keypoints" in prediction:
                result["keypoints"] = prediction["pred_keypoints"][row].ravel().tolist()
            if "pred_masks" in prediction:
                result["segmentation"] = coco_masks.encode(np.asfortranarray(prediction["pred_masks"][row], np.uint8))
            results.append(result)
    return results


def as_annotations(content, results):
    """A COCO file whose objects are the confident results."""
    annotations = []
    for result in (result for result in results if result["score"] > 0.25):
        points = np.reshape(result.get("keypoints", []), (-1, 3))
        points[:, 2] = 2 * (points[:, 2] > 0.5)
        extra = {"keypoints": points.ravel().tolist(), "num_keypoints": np.count_nonzero(points[:, 2])}
        area = 0.53 * result["bbox"][2] * result["bbox"][3]
        annotations.append(result | extra | {"id": len(annotations) + 1, "iscrowd": 0, "area": area})
    return content | {"annotations": annotations}


def plain_ap(content, results, metric, sigmas=None):
    truth = load(content)
    with contextlib.redirect_stdout(io.StringIO()):
        kind = {"box_ap": "bbox", "mask_ap": "segm", "keypoint_ap": "keypoints"}[metric]
        evaluator = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
        if sigmas is not None:
            evaluator.params.kpt_oks_sigmas = np.array(sigmas)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats[0]
