"""Synthetic data, image sets, and readers for users' files."""

from dostk._files.table import read_table
from dostk.datasets._generators import make_random_labels, make_teacher, make_two_gaussians
from dostk.datasets._idx import read_idx
from dostk.datasets._images import fetch_emnist, fetch_fashion_mnist, fetch_mnist
from dostk.datasets._select import from_torchvision, select_classes

__all__ = [
    "fetch_emnist",
    "fetch_fashion_mnist",
    "fetch_mnist",
    "from_torchvision",
    "make_random_labels",
    "make_teacher",
    "make_two_gaussians",
    "read_idx",
    "read_table",
    "select_classes",
]
