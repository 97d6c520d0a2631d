"""Redraw ``figures/`` by running the examples of the README and the guides."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib

if __name__ == "__main__":
    matplotlib.use("Agg")
    docs = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in [docs.parent / "README.md", *sorted(docs.glob("*.md"))]:
            exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
        for picture in Path().glob("*.png"):
            shutil.copy(picture, docs / "figures")
