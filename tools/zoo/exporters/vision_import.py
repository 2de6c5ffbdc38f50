"""Making torchvision importable."""

import torch


def prepare_torchvision() -> None:
    try:
        import torchvision  # noqa: F401
    except RuntimeError:
        # torchvision's compiled half does not load beside a torch from another build. Classifiers
        # do not use it, but the import fails unless its operators are at least declared.
        schema = "(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define("torchvision::nms", schema)
        torch.library.define("torchvision::qnms", schema)
