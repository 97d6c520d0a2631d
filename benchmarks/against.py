"""Compare the walk's speed with that of another installation: python against.py OTHER_PYTHON."""

import subprocess
import sys
import tempfile

import numpy as np

CASES = {
    "101-1 on 101 rows": (101, 101, (), 2, 10**8),
    "51-1 on 51 rows": (51, 51, (), 2, 10**8),
    "784-1 on 392 rows": (392, 784, (), 2, 2 * 10**7),
    "100-20-10 on 200 rows": (200, 100, (20,), 10, 2 * 10**7),
}
TIMING = """
import time, warnings, dostk
rows, features, hidden, classes, steps = {case}
data = dostk.datasets.make_teacher(
    rows, features, hidden_layer_sizes=hidden, n_classes=classes, random_state=0
)
model, times = dostk.WangLandauDoS(hidden, tol=1e-9, max_steps=steps, random_state=0), []
warnings.simplefilter("ignore")
for _ in range(2):
    start = time.process_time()
    model.fit(*data)
    times.append(time.process_time() - start)
print(min(times))
"""


def seconds(python, case):
    command = [python, "-c", TIMING.format(case=case)]
    return float(subprocess.check_output(command, cwd=tempfile.gettempdir()))


if __name__ == "__main__":
    for name, case in CASES.items():
        ratios = [seconds(sys.argv[1], case) / seconds(sys.executable, case) for _ in range(3)]
        print(f"{name}: {np.median(ratios):.2f} times as fast ({min(ratios):.2f} at worst)")
