"""The kernels of the resize family, and its operations in torch's ops."""

import torch
import torch.nn.functional as F

TUNED = {
    "argmax": ("rows", "columns"),
    "threshold": ("rows", "separable"),
    "binary": ("rows", "separable"),
    "loss": ("rows", "columns"),
    "loss_backward": ("tiles", "columns"),
}
KERNELS = [f"resize_{op}.{name}" for op in TUNED for name in (*TUNED[op], "reference", "any")]


def matrix(word, size, output, align_corners, dtype):
    """What torch's resize of one axis multiplies by."""
    eye = torch.eye(size, dtype=dtype)[None, :, None]
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(word, word)
    corners = align_corners if word in ("linear", "cubic") else None
    return F.interpolate(eye, (1, output), mode=mode, align_corners=corners)[0, :, 0]


def resized(x, size, words, align_corners=None):
    """In float64, with a word for each axis."""
    dtype, x = torch.promote_types(x.dtype, torch.float32), x.double()
    for word, output in zip(words, size, strict=True):
        x = x.movedim(2, -1) @ matrix(word, x.shape[2], output, align_corners, dtype).double()
    return x


def assert_argmax(labels, scores, slack):
    """Each label's score is the best, up to rounding."""
    assert labels.shape == scores[:, 0].shape
    chosen = scores.gather(1, labels.cpu().long()[:, None])[:, 0]
    assert (chosen >= scores.amax(1) - slack).all()
