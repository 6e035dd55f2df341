"""The three sets of models: what each is fed, how it is judged, and the score that it should reach.

A bar is set by the kind of task before the model is first built, and then stays.
"""

from dataclasses import dataclass

import numpy as np

from tools.benchmark.scorecard import decoders
from tools.benchmark.scorecard.measures import (
    CLASS_IOU,
    COSINE,
    DECIBELS,
    FEATURES_KEPT,
    LINES_FOUND,
    MASK_IOU,
    NOTE_F1,
    SAME_DECISION,
    SAME_PITCH,
    SAME_TEXT,
    SENTENCE_COSINE,
    TOP_1,
    Measure,
    box_ap,
    points,
    within,
)
from tools.benchmark.scorecard.pictures import Bodies, Eyes, Faces, Hands, Pages, Photos, Underexposed
from tools.benchmark.scorecard.samples import Pictures, Recorded, Singing

_IMAGENET, _COCO, _PEOPLE, _WORDS = Photos("imagenet"), Photos("coco"), Photos("people/images"), Photos("words")
_SCENES = Photos("coco people/images")
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's
_CLASSIFIER_INPUT = Pictures(_IMAGENET, 224, 224, "crop", "RGB", _MEAN, _STD)


@dataclass(frozen=True)
class Case:
    bar: float
    measure: Measure
    samples: Pictures | Recorded | Singing


_SCORECARD = {
    "efficientnet_lite0": Case(97, TOP_1, Pictures(_IMAGENET, 224, 224, "crop", "RGB", 127, 128)),
    "squeezenet_fp16": Case(96, TOP_1, Pictures(_IMAGENET, 224, 224, "crop", "BGR", (104, 117, 123))),
    "mobilenetv3_small": Case(95, TOP_1, _CLASSIFIER_INPUT),
    "mobilenetv2_qdq": Case(95, TOP_1, _CLASSIFIER_INPUT),
    "visual_wake_words": Case(98, TOP_1, Pictures(_SCENES, 96, 96, std=255, channels_last=True)),
    "yolov5n_fp16": Case(90, box_ap(decoders.yolov5), Pictures(_COCO, 640, 640, "pad", std=255, count=160)),
    "yolox_nano": Case(90, box_ap(decoders.yolox), Pictures(_COCO, 416, 416, "pad", "BGR")),
    "nanodet_m": Case(90, box_ap(decoders.nanodet), Pictures(_COCO, 320, 320, "pad", "BGR", _MEAN[::-1], _STD[::-1])),
    "deimv2_atto": Case(
        85, box_ap(decoders.deim), Pictures(_COCO, 320, 320, std=255, second_input=np.array([[320, 320]]))
    ),
    "yunet": Case(90, box_ap(decoders.yunet), Pictures(_PEOPLE, 320, 320, "pad", "BGR")),
    "ulfg_face": Case(90, box_ap(decoders.ulfg), Pictures(_PEOPLE, 240, 320, mean=127, std=128)),
    "scrfd": Case(90, box_ap(decoders.scrfd), Pictures(_PEOPLE, 640, 640, "pad", "RGB", 127.5, 128, count=150)),
    "face_mesh": Case(
        95, points(decoders.face_mesh, 1.92), Pictures(Faces(3.8, with_coco=False), 192, 192, mean=127.5, std=127.5)
    ),
    "fsanet_head_pose": Case(
        95, within(2, "degrees"), Pictures(Faces(4.4, with_coco=False), 64, 64, "stretch", "BGR", 127.5, 128)
    ),
    "selfie_segmenter": Case(95, MASK_IOU, Pictures(_PEOPLE, 256, 256, std=255, channels_last=True)),
    "pan_mobilenetv3": Case(90, MASK_IOU, Pictures(_PEOPLE, 512, 512, mean=_MEAN, std=_STD, count=128)),
    "monodepth_small": Case(30, DECIBELS, Pictures(_COCO, 192, 320)),
    "espcn_x3": Case(38, DECIBELS, Pictures(_COCO, 224, 224, "crop", "L", std=255, count=100)),
    "ppocr_direction": Case(98, TOP_1, Pictures(_WORDS, 48, 192, "stretch", "BGR", 127.5, 127.5, turns=2)),
    "ppocr_recognizer": Case(90, SAME_TEXT, Pictures(_WORDS, 48, 320, "pad", "BGR", 127.5, 127.5)),
    "keyword_spotter": Case(98, TOP_1, Recorded("keywords.npz")),
    "keyword_spotter_qdq": Case(99, TOP_1, Recorded("keywords_int8.npz")),
    "silero_vad": Case(98, SAME_DECISION, Recorded("silero_vad.npz")),
    "dtln_denoiser": Case(25, DECIBELS, Recorded("dtln_denoiser.npz")),
    "basic_pitch": Case(90, NOTE_F1.after(lambda outputs: outputs[1] > 0.3), Singing("singing.npz", 43844)),
}

# Other kinds of model than the scorecard has. Like the scorecard's, these may be studied.
_TUNING = {
    "mlsd_tiny": Case(
        90, LINES_FOUND.after(decoders.mlsd), Pictures(_COCO, 320, 320, colours="BGR1", channels_last=True)
    ),
    "xfeat": Case(90, FEATURES_KEPT.after(decoders.xfeat), Pictures(_COCO, 256, 256, colours="BGR", std=255)),
    "pairlie": Case(
        30, DECIBELS, Pictures(Underexposed(_COCO), 64, 64, std=255, second_input=np.array([0.5], np.float32))
    ),
    "dnsmos_p808": Case(95, within(0.1, "MOS"), Recorded("dnsmos_p808.npz")),
    "wake_word": Case(98, SAME_DECISION, Recorded("wake_word.npz")),
    "magika": Case(97, TOP_1, Recorded("magika.npz")),
    "blazepalm": Case(90, box_ap(decoders.blazepalm, 0.5), Pictures(Hands(), 128, 128, mean=127.5, std=127.5)),
    "sci_low_light": Case(30, DECIBELS, Pictures(Underexposed(_COCO), 180, 320, std=255)),
    "swift_f0": Case(90, SAME_PITCH, Recorded("swift_f0.npz")),
}

# These are run only to report. One that is studied moves to the tuning set, and a new one takes its place.
_HELD_OUT = {
    "fastestdet": Case(90, box_ap(decoders.fastestdet, 0.65), Pictures(_COCO, 352, 352, colours="BGR", std=255)),
    "blazeface": Case(
        90, box_ap(decoders.blazeface, 0.5), Pictures(Faces(8), 128, 128, mean=127.5, std=127.5, channels_last=True)
    ),
    "light_person": Case(90, box_ap(decoders.light_person), Pictures(_PEOPLE, 192, 192, "pad", "BGR")),
    "heatmap_faces": Case(90, box_ap(decoders.heatmap_faces, 0.6), Pictures(Faces(8), 224, 224, mean=_MEAN, std=_STD)),
    "retinaface": Case(
        90, box_ap(decoders.retinaface), Pictures(_PEOPLE, 640, 640, "stretch", "BGR", (104, 117, 123), count=200)
    ),
    "openseeface": Case(95, points(decoders.openseeface, 2.24), Pictures(Faces(3.5), 224, 224, mean=_MEAN, std=_STD)),
    "iris_landmarks": Case(95, points(decoders.iris, 1.28), Pictures(Eyes(), 64, 64, std=255)),
    "hand_landmarks": Case(95, points(decoders.face_mesh, 2.24), Pictures(Hands(), 224, 224, std=255)),
    "deeplabv3": Case(
        90,
        CLASS_IOU.after(lambda outputs: outputs[0].argmax(-1)),
        Pictures(_COCO, 257, 257, mean=127.5, std=127.5, channels_last=True),
    ),
    "bodypix": Case(
        95,
        MASK_IOU.after(lambda outputs: outputs[6] > 0),
        Pictures(_PEOPLE, 257, 257, mean=127.5, std=127.5, channels_last=True),
    ),
    "ppocr_detector": Case(90, MASK_IOU, Pictures(Pages(320, 28, 40, _COCO), 320, 320, "stretch", "BGR", 127.5, 127.5)),
    "tbefn": Case(30, DECIBELS, Pictures(Underexposed(_COCO), 180, 320, std=255)),
    "mobilenetv4_small": Case(95, TOP_1, _CLASSIFIER_INPUT),
    "anti_spoofing": Case(98, TOP_1, Pictures(Faces(4.5), 128, 128, std=255)),
    "page_orientation": Case(98, TOP_1, Pictures(Pages(256, 14, 6), 224, 224, "crop", "BGR", _MEAN, _STD, turns=4)),
    "person_reid": Case(98, COSINE, Pictures(Bodies(), 256, 128, colours="BGR", channels_last=True)),
    "speech_embedding": Case(98, COSINE, Recorded("speech_embedding.npz")),
    "gtcrn": Case(25, DECIBELS, Recorded("gtcrn.npz")),
    "minilm": Case(98, SENTENCE_COSINE, Recorded("minilm.npz")),
}

SETS = {"scorecard": _SCORECARD, "tuning": _TUNING, "held-out": _HELD_OUT}
CASES = _SCORECARD | _TUNING | _HELD_OUT
