"""A decoder for NanoDet at 320x320: class scores at each stride, then eight distance bins for each side of a box."""

import numpy as np

SIZE, STRIDES, BINS = 320, (8, 16, 32), 8
CELLS = np.array([(x + 0.5, y + 0.5, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s)])


def decode(outputs):
    by_class, logits = (np.concatenate(part, 1)[0] for part in (outputs[:3], outputs[3:]))
    weights = np.exp(logits.reshape(-1, 4, BINS))
    reach = weights @ np.arange(BINS) / weights.sum(2)
    boxes = np.hstack([CELLS[:, :2] - reach[:, :2], CELLS[:, :2] + reach[:, 2:]]) * CELLS[:, 2:]
    labels, scores = by_class.argmax(1), by_class.max(1)
    areas, left, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.argsort(-scores, kind="stable")[:400], []
    while left.size:  # keep the best, and drop those of its class that it overlaps
        best, left = left[0], left[1:]
        sides = np.minimum(boxes[best, 2:], boxes[left, 2:]) - np.maximum(boxes[best, :2], boxes[left, :2])
        shared = sides.clip(0).prod(1)
        left = left[(labels[left] != labels[best]) | (shared <= 0.5 * (areas[best] + areas[left] - shared))]
        kept.append(best)
    return {"pred_boxes": boxes[kept], "pred_labels": labels[kept], "pred_scores": scores[kept]}
