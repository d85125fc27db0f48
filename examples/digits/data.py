"""Handwritten digits of 8x8 pixels, as scikit-learn ships them.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from the
UCI Machine Learning Repository, under CC BY 4.0.
"""

import numpy as np
from sklearn.datasets import load_digits


def digits(held_out):
    """Images [N, 1, 8, 8] in [0, 1] and labels [N, 1]. Every fifth image is held out from training."""
    data = load_digits()
    chosen = (np.arange(len(data.target)) % 5 == 0) == held_out
    return (data.images[chosen, None] / 16).astype("float32"), data.target[chosen, None].astype("int64")
