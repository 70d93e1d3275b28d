"""Random weights under torchvision's names, for networks that have none to download."""

import numpy as np


class _Weights(dict):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def layer(self, name, *shape, bias=False):
        spread = np.sqrt(2 / np.prod(shape[1:]))
        self[f"{name}.weight"] = self.random.normal(0, spread, shape).astype(np.float32)
        if bias:
            self[f"{name}.bias"] = self.random.normal(0, 0.1, shape[0]).astype(np.float32)

    def normed(self, conv, norm, *shape):
        self.layer(conv, *shape)
        for part, centre in (("weight", 0.9), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            values = self.random.uniform(centre - 0.2, centre + 0.2, shape[0])
            self[f"{norm}.{part}"] = values.astype(np.float32)


def mobilenet_v2(classes=1000):
    w = _Weights()
    w.normed("features.0.0", "features.0.1", 32, 3, 3, 3)
    widths = [32, 16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    for block in range(1, 18):
        name, expands = f"features.{block}.conv", int(block > 1)
        hidden = widths[block - 1] * (6 if expands else 1)
        if expands:
            w.normed(f"{name}.0.0", f"{name}.0.1", hidden, widths[block - 1], 1, 1)
        w.normed(f"{name}.{expands}.0", f"{name}.{expands}.1", hidden, 1, 3, 3)
        w.normed(f"{name}.{expands + 1}", f"{name}.{expands + 2}", widths[block], hidden, 1, 1)
    w.normed("features.18.0", "features.18.1", 1280, 320, 1, 1)
    w.layer("classifier.1", classes, 1280, bias=True)
    return dict(w)


def squeezenet(classes=1000, version="1.1"):
    w = _Weights()
    channels, taps = (64, 3) if version == "1.1" else (96, 7)
    w.layer("features.0", channels, 3, taps, taps, bias=True)
    fires = (3, 4, 6, 7, 9, 10, 11, 12) if version == "1.1" else (3, 4, 5, 7, 8, 9, 10, 12)
    for position, index in enumerate(fires):
        squeezed = 16 * (position // 2 + 1)
        w.layer(f"features.{index}.squeeze", squeezed, channels, 1, 1, bias=True)
        for k in (1, 3):
            w.layer(f"features.{index}.expand{k}x{k}", 4 * squeezed, squeezed, k, k, bias=True)
        channels = 8 * squeezed
    w.layer("classifier.1", classes, 512, 1, 1, bias=True)
    return dict(w)
