"""GaussianClone."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator, make_generator
from dostk._validation.checks import check_option, check_real, index_labels
from dostk._validation.fitting import all_or_nothing


@stored("GaussianClone", "classes_ means_ variance_ _factors")
class GaussianClone(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace training rows by Gaussian ones with the same statistics per class.

    **Only** ``fit_transform(X, y)`` **draws the clone;** ``transform(X)`` **returns** ``X`` **as it
    is.** A pipeline therefore trains on the clone and tests on real data. Cloning the test rows
    would need their labels, and would leak them into the score.

    Parameters
    ----------
    covariance : {"full", "isotropic"}, default="full"
        "full" keeps each class's covariance, which may be singular (GM in Mele et al., 2025).
        "isotropic" gives all classes ``variance_`` times the identity (2isoGM).
    separation : float, default=1.0
        Multiplies the class means.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same clone every time.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    means_ : ndarray of shape (n_classes, n_features)
        The means of the data, before ``separation``.
    variance_ : float
        The geometric mean, over classes, of the mean variance of a feature. Variances and
        covariances divide by the number of rows.

    Examples
    --------
    >>> from dostk import GaussianClone
    >>> X, y = [[0.0], [2.0], [5.0], [7.0]], ["a", "a", "b", "b"]
    >>> clone = GaussianClone(random_state=0).fit(X, y)
    >>> clone.means_.ravel(), clone.sample(["b"] * 100).shape
    (array([1., 6.]), (100, 1))
    """

    def __init__(
        self, covariance: str = "full", *, separation: float = 1.0, random_state: RandomState = None
    ) -> None:
        self.covariance = covariance
        self.separation = separation
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Measure the mean and the covariance of each class of ``y`` in ``X``."""
        check_option("covariance", self.covariance, ("full", "isotropic"))
        check_real("separation", self.separation, 0)
        rows, targets = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        means, variances, factors = [], [], []
        for label in range(len(classes)):
            members = rows[labels == label]
            means.append(members.mean(axis=0))
            centred = (members - means[-1]) / np.sqrt(len(members))
            variances.append(np.sum(centred**2) / rows.shape[1])
            if self.covariance == "full":
                # Unlike a Cholesky factor, this one exists for a singular covariance.
                _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
                factors.append(spreads[:, None] * directions)
        if self.covariance == "isotropic" and min(variances) == 0 < max(variances):
            raise ValueError(
                f"Class {classes.tolist()[np.argmin(variances)]!r} has one sample or only equal "
                "ones, so the isotropic clone would have no variance. Use covariance='full'."
            )
        self.classes_, self.means_, self._factors = classes, np.array(means), factors
        self.variance_ = float(np.prod(np.power(variances, 1 / len(classes))))
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike) -> Array:
        """Fit, and return a Gaussian row of the same class in place of each row of ``X``."""
        return self.fit(X, y)._draw(y, make_generator(self.random_state, "clone"))

    def transform(self, X: ArrayLike) -> Array:
        """Return ``X`` as it is."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False))

    def sample(self, y: ArrayLike, *, random_state: RandomState = None) -> Array:
        """Draw further rows, independent of those of ``fit_transform``.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            The class of each row to draw.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows.
        """
        check_is_fitted(self)
        return self._draw(y, drawing_generator(random_state, self.random_state, "more clones"))

    def _draw(self, y: ArrayLike, rng: np.random.Generator) -> Array:
        labels = index_labels("y", column_or_1d(y), self.classes_)
        rows: Array = self.separation * self.means_[labels]
        if not self._factors:
            rows += np.sqrt(self.variance_) * rng.normal(size=rows.shape)
        for label, factor in enumerate(self._factors):
            members = labels == label
            rows[members] += rng.normal(size=(members.sum(), len(factor))) @ factor
        return rows
