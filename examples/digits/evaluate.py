"""Evaluates a digit classifier in Paddle's format on held-out images, without Paddle."""

import timeit
from pathlib import Path

from data import digits

import oarlock

model = oarlock.load(Path(__file__).parent / "model")
images, labels = digits(held_out=True)
_, top1, top5 = model(image=images, label=labels)
runs, seconds = timeit.Timer(lambda: model(images, labels)).autorange()

print(f"{len(images)} held-out UCI digits (E. Alpaydin and C. Kaynak, CC BY 4.0, through scikit-learn)")
print(f"top-1 accuracy: {top1:.2%}")
print(f"top-5 accuracy: {top5:.2%}")
print(f"{len(images) * runs / seconds:,.0f} images per second")
