"""Write ``parameters.md`` from the docstrings, for readers who have not built the site."""

import inspect
import re
from pathlib import Path

import dostk

PAGE = Path(__file__).with_name("parameters.md")
NAMES = """WangLandauDoS ExactDoS JointWangLandauDoS SystemDoS TorchDoS LocalLearningCoefficient
ExpectationPropagationDoS StackedRBM PairwiseIsing HierarchicalFeatureModel
datasets.read_table representation.layer_report"""
INTRODUCTION = """# Parameters

Made from the docstrings by `python docs/make_parameters.py`. For attributes, methods and the other
[public names](api.rst), use Python's `help`, as in `python -m pydoc dostk.WangLandauDoS`.
"""


def table(name, earlier):
    """``earlier`` has the section in which each row first stood."""
    thing = dostk
    for part in name.split("."):
        thing = getattr(thing, part)
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n\w[\w ]*\n---|\Z)", inspect.getdoc(thing), re.S)
    lines = ["", f"## {part}", "", "| Parameter | Takes | Meaning |", "|---|---|---|"]
    shared = {}
    for entry in re.split(r"\n(?=\S)", section[1]):
        head, _, meaning = entry.replace("|", r"\|").partition("\n")
        names, _, kind = head.partition(" : ")
        meaning = re.sub(r":\w+:`~?", "`", " ".join(meaning.split())).replace("``", "`")
        names = f"`{names.replace(', ', '`, `')}`"
        first = earlier.setdefault(row := f"| {names} | {kind} | {meaning} |", part)
        if first == part:
            lines.append(row)
        else:
            shared.setdefault(first, []).append(names)
    for first, names in shared.items():
        lines += ["", f"As for [{first}](#{first.lower()}): {', '.join(names)}."]
    return "\n".join(lines) + "\n"


def page():
    earlier = {}
    return INTRODUCTION + "".join(table(name, earlier) for name in NAMES.split())


if __name__ == "__main__":
    PAGE.write_text(page())
