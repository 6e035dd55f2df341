"""torchvision's detectors on a tiny backbone, with scores that depend on the picture and vanish on a blank one."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, keypoint_rcnn
from torchvision.models.detection.ssd import SSD

PLAIN = {"image_mean": [0.0] * 3, "image_std": [0.25] * 3}


class Backbone(nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 32, 8, 8, bias=False), nn.Conv2d(32, 32, 2, 2, bias=False)

    def forward(self, images):
        fine = self.fine(images).relu()
        return {"0": fine, "1": self.coarse(fine) * 2}


def anchors(ratios=(0.5, 1.0)):
    return anchor_utils.AnchorGenerator(((16,), (32,)), (ratios, ratios))


def responding(model, gain):
    for layer in model.head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            layer.weight.data *= gain
    return model


def ssd():
    backbone = Backbone()
    backbone.out_channels = [32, 32]
    boxes = anchor_utils.DefaultBoxGenerator([[2], [2, 3]])
    return responding(SSD(backbone, boxes, (64, 64), 4, score_thresh=0.4, topk_candidates=20, **PLAIN), 0.6)


def retinanet():
    return responding(detection.RetinaNet(Backbone(), 3, anchor_generator=anchors(), topk_candidates=40, **PLAIN), 1.3)


def fcos():
    return responding(detection.FCOS(Backbone(), 3, anchor_generator=anchors((1.0,)), topk_candidates=40, **PLAIN), 2)


def retinanet_with_its_own_ideas():
    model = retinanet()
    usual = model.box_coder.decode_single
    model.box_coder.decode_single = lambda *given: usual(*given) + 3
    return model


def rcnn(kind):
    settings = {"rpn_anchor_generator": anchors(), "rpn_post_nms_top_n_test": 20, "box_score_thresh": 0.4, **PLAIN}
    if kind == "MaskRCNN":
        settings["mask_head"] = nn.Conv2d(32, 256, 1)
    if kind == "KeypointRCNN":
        settings |= {"keypoint_head": nn.Identity(), "keypoint_predictor": keypoint_rcnn.KeypointRCNNPredictor(32, 5)}
    model = getattr(detection, kind)(Backbone(), 3, **settings)
    with torch.no_grad():
        model.roi_heads.box_predictor.cls_score.weight *= 15
    return model
