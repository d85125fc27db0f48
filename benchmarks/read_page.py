"""Reads a drawn page with the rapidocr-paddle client as it is, on whichever `paddle` it imports.

Prints JSON: the text, and the seconds of each call. Usage: python -m benchmarks.read_page CALLS
"""

import json
import sys
import time

from rapidocr_paddle import RapidOCR

from benchmarks.workloads import draw_page

if __name__ == "__main__":
    reader, page, seconds = RapidOCR(), draw_page(800, 720), []
    for _ in range(int(sys.argv[1])):
        start = time.perf_counter()
        lines, _ = reader(page)
        seconds.append(time.perf_counter() - start)
    print(
        json.dumps(
            {
                "text": [text for _, text, _ in lines],
                "seconds": seconds,
                "paddle": sys.modules["paddle"].__name__,
            }
        )
    )
