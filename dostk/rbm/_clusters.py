"""The groups that a stack's rows fall into, and the directions that tell them apart."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import ridge_regression

from dostk._binary.modes import Mixture
from dostk._simd.arrays import Array

# Groups are in different clusters if their means are this many standard deviations apart.
# The two halves of a normal distribution are 2.7 apart, and those of a uniform one 3.5.
SEPARATION, LEAST_MEMBERS = 6, 4
# Times the rows, the ridge of the regression that tells groups apart.
RIDGE = 0.05


class Groups(NamedTuple):
    """A mixture's components, of which several may make up one well-separated cluster."""

    mixture: Mixture
    clusters: Array  # of each component
    centres: Array
    reaches: Array  # the distance from each centre, in bits, beyond which a row is a stray

    @classmethod
    def of(cls, bits: Array, rng: np.random.Generator) -> Self:
        """Groups are found in half of the rows, and measured on the other half."""
        seen, held_out = bits[::2], bits[len(bits) > 1 :: 2]
        mixture = Mixture.fit(seen, np.ones(len(seen)), rng)
        sizes = np.bincount(mixture.log_joint(held_out).argmax(axis=1))
        kept = np.flatnonzero(sizes >= min(LEAST_MEMBERS, sizes.max()))
        mixture = Mixture(mixture.log_shares[kept], mixture.logits[kept])
        centres = _means_by(mixture.log_joint(seen).argmax(axis=1), seen, len(kept))
        along = held_out.astype(np.float32) @ centres.T
        labels = mixture.log_joint(held_out).argmax(axis=1)
        # Entry (a, b) is about the rows of group a, along the line from centre b to centre a.
        along = along[np.arange(len(along)), labels, None] - along
        means = _means_by(labels, along, len(kept))
        variances = _means_by(labels, (along - means[labels]) ** 2, len(kept))
        near = means + means.T <= SEPARATION * np.sqrt((variances + variances.T) / 2)
        clusters = connected_components(near)[1]
        distances = np.abs(held_out - centres[labels]).sum(axis=1, keepdims=True)
        usual = _means_by(labels, distances, len(kept))
        spread = np.sqrt(_means_by(labels, (distances - usual[labels]) ** 2, len(kept)))
        apart = cdist(centres, centres, "cityblock")
        nearest = apart.min(axis=1, where=clusters[:, None] != clusters, initial=bits.shape[1] / 2)
        margins = np.maximum(SEPARATION * spread[:, 0], nearest / 4)
        return cls(mixture, clusters, centres, usual[:, 0] + margins)

    def at_least_two(self) -> Self:
        """Cut a single cluster in two across its longest axis, where touching classes part."""
        if self.clusters.any() or len(self.clusters) < 2:
            return self
        sizes = softmax(self.mixture.log_shares)[:, None]
        offsets = np.sqrt(sizes) * (self.centres - sizes.T @ self.centres)
        along = np.linalg.eigh(offsets @ offsets.T)[1][:, -1]
        return self._replace(clusters=1 * (along > 0))

    def are_strays(self, bits: Array) -> Array:
        """Mark rows that are in no cluster, such as blends of two."""
        labels = self.group_of(bits)
        return np.asarray(np.abs(bits - self.centres[labels]).sum(axis=1) > self.reaches[labels])

    def members(self, bits: Array) -> Array:
        """Return a column of 0 and 1 for each cluster, and a last one for the strays."""
        clusters = np.where(self.are_strays(bits), -1, self.clusters[self.group_of(bits)])
        return np.eye(self.clusters.max() + 2)[clusters]

    def group_of(self, bits: Array) -> Array:
        return np.asarray(self.mixture.log_joint(bits).argmax(axis=1))


def _means_by(labels: Array, values: Array, count: int) -> Array:
    members = np.eye(count, dtype=np.float32)[labels]
    return np.asarray(members.T @ values / np.maximum(members.sum(axis=0), 1)[:, None])


class Axes(NamedTuple):
    """Fisher's discriminants of the groups, in the space of the top layer's inputs."""

    directions: Array  # (n_inputs, n_axes); the rows have the variance 1 along each
    origin: Array  # the data's mean
    centres: Array  # (n_clusters, n_axes), from the origin

    @classmethod
    def of(cls, inputs: Array, means: Array, labels: Array, clusters: Array) -> Self:
        """``labels`` gives each row's group, and ``means`` are those of the whole data."""
        values, members = inputs.astype(np.float32), np.eye(len(clusters), dtype=np.float32)[labels]
        centred = values - values.mean(axis=0)
        slopes = ridge_regression(centred, members - members.mean(axis=0), RIDGE * len(values))
        slopes = slopes.reshape(len(clusters), -1).T
        _, spreads, axes = np.linalg.svd(centred @ slopes / len(values) ** 0.5, full_matrices=False)
        directions = slopes @ axes[spreads > 0.01].T / spreads[spreads > 0.01]
        origin = means @ directions
        centres = _means_by(clusters[labels], values @ directions - origin, clusters.max() + 1)
        return cls(directions, origin, centres)

    def offsets(self, states: Array) -> Array:
        return np.asarray(states.astype(np.float32) @ self.directions - self.origin)

    def snapped(self, offsets: Array, clusters: Array) -> Array:
        """Move states to their cluster's centre, along the lines between centres only.

        The mean along those lines then depends on nothing but the clusters' shares.
        """
        between = self.centres[1:] - self.centres[0]
        return offsets - (offsets - self.centres[clusters]) @ np.linalg.pinv(between) @ between
