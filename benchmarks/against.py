"""Compare times to a given error with another installation's: python against.py OTHER_PYTHON.

The two take turns on one core, with three seeds each, or one for the long joint case.
It needs the image sets of the suite.
"""

import subprocess
import sys
import tempfile

import numpy as np

PREAMBLE = """
import time, numpy as np
from dostk import *
from dostk.datasets import *
options = {"random_state": %d, "max_steps": 10**13}
"""
CASES = {
    "784-1 on 392 Fashion images": """
X, y = fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
images, labels = select_classes(X, y, {0: 196, 1: 196})
model, data = WangLandauDoS(**options), (GlobalScaler().fit(X).transform(images), labels)
""",
    "100-20-10 on 200 digits": """
X, y = fetch_mnist(subset="test", download_if_missing=False, return_X_y=True)
X = GlobalScaler().fit_transform(ImageResizer().fit_transform(X))
data = select_classes(X, y, dict.fromkeys(range(10), 20))
model = WangLandauDoS((20,), tol=0.25, **options)
""",
    "Joint, 51 weights, 40 + 40 rows": """
model = JointWangLandauDoS(tol=0.1, energy_range=(0, 10), **options)
data = *make_teacher(80, 51, random_state=0), np.arange(80) >= 40
""",
}
TIMING = """
start = time.process_time()
assert model.fit(*data).converged_
print(time.process_time() - start)
"""


def seconds(python, case, seed):
    command = [python, "-c", PREAMBLE % seed + case + TIMING]
    return float(subprocess.check_output(command, cwd=tempfile.gettempdir()))


if __name__ == "__main__":
    for name, case in CASES.items():
        pythons, seeds = (sys.executable, sys.argv[1]), range(1 if "Joint" in name else 3)
        ours, theirs = np.transpose([[seconds(p, case, seed) for p in pythons] for seed in seeds])
        shares = ours / theirs
        print(
            f"{name}: {np.median(ours):.1f} s, {np.median(shares):.2f} of the other's time "
            f"({shares.max():.2f} at worst)",
            flush=True,
        )
