"""The steps of scikit-learn that files may hold. Their state is plain arrays and numbers."""

from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

# By module. A name must never leave this list, or files that hold it would no longer open.
STEPS = {
    "preprocessing": "Binarizer LabelBinarizer MaxAbsScaler MinMaxScaler Normalizer OneHotEncoder "
    "PolynomialFeatures RobustScaler StandardScaler",
    "decomposition": "PCA TruncatedSVD",
    "feature_selection": "VarianceThreshold",
    "impute": "MissingIndicator SimpleImputer",
    "linear_model": "LinearRegression LogisticRegression Ridge RidgeClassifier",
    "neural_network": "BernoulliRBM",
    "random_projection": "GaussianRandomProjection",
    "svm": "LinearSVC",
}
MODULES = {name: module for module, names in STEPS.items() for name in names.split()}


def _class_of(name: str) -> type[BaseEstimator]:
    return getattr(import_module(f"sklearn.{MODULES[name]}"), name)


def is_step(value: object) -> bool:
    name = type(value).__name__
    return name in MODULES and type(value) is _class_of(name)


def state_of(step: BaseEstimator) -> dict[str, Any]:
    return {key: value for key, value in step.__getstate__().items() if key != "_metadata_request"}


def rebuild(name: str, state: dict[str, Any]) -> Any:
    """Parameters that are newer than the file get their defaults."""
    step = _class_of(name)()
    step.__setstate__(state)  # which warns of a file from another version of scikit-learn
    return step
