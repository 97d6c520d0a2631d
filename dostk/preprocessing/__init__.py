"""Transformers that prepare data for a network with no biases."""

from dostk.preprocessing._clone import GaussianClone
from dostk.preprocessing._resizer import ImageResizer
from dostk.preprocessing._scaler import GlobalScaler

__all__ = ["GaussianClone", "GlobalScaler", "ImageResizer"]
