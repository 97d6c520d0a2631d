"""Architectures to count, their way to and from torch, and gradient descent to compare with."""

from dostk.networks._binary_connect import BinaryConnectClassifier
from dostk.networks._layers import Conv2d, Dense, MaxPool2d, Network
from dostk.networks._torch import load_into_torch, weights_from_torch

__all__ = [
    "BinaryConnectClassifier",
    "Conv2d",
    "Dense",
    "MaxPool2d",
    "Network",
    "load_into_torch",
    "weights_from_torch",
]
