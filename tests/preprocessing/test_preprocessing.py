import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from dostk import GaussianClone, GlobalScaler, ImageResizer


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_scaler_uses_one_mean_and_one_scale(scale):
    X = np.random.default_rng(0).normal(np.arange(4), size=(30, 4))
    scaler = GlobalScaler().fit(X * scale)
    np.testing.assert_allclose(scaler.transform(X * scale), (X - X.mean()) / X.std())
    np.testing.assert_allclose(scaler.inverse_transform(scaler.transform(X * scale)), X * scale)
    assert not GlobalScaler().fit_transform(np.full((3, 3), 0.1 * scale)).any()


def test_resizer_matches_pillow():
    images = np.random.default_rng(1).integers(256, size=(3, 12, 20, 2), dtype=np.uint8)
    resized = ImageResizer((5, 7), (12, -1, 2)).fit_transform(images.reshape(3, -1))
    truth = Image.fromarray(np.float32(images[2, :, :, 1])).resize(
        (7, 5), Image.Resampling.BILINEAR
    )
    np.testing.assert_allclose(resized.reshape(3, 5, 7, 2)[2, :, :, 1], truth)
    with pytest.raises(ValueError, match="480 features are not images"):
        ImageResizer().fit(images.reshape(3, -1))


@pytest.mark.parametrize("kind", ["full", "isotropic"])
def test_clones_have_the_right_moments(kind):
    labels = np.repeat(["a", "b", "c"], 4)  # fewer rows than features: singular covariances
    X = np.random.default_rng(2).normal(size=(12, 6)) * np.repeat([1, 2, 3], 4)[:, None]
    clone = GaussianClone(kind, separation=2, random_state=0).fit(X, labels)
    variance = np.prod([X[labels == label].var(axis=0).mean() for label in "abc"]) ** (1 / 3)
    truth = np.cov(X[4:8].T, ddof=0) if kind == "full" else variance * np.eye(6)
    drawn, noise = clone.sample(["b"] * 50_000), 5 / np.sqrt(50_000)
    np.testing.assert_allclose(
        drawn.mean(axis=0), 2 * X[4:8].mean(axis=0), atol=noise * np.sqrt(truth.max())
    )
    np.testing.assert_allclose(np.cov(drawn.T), truth, atol=noise * np.sqrt(2) * truth.max())
    assert not np.allclose(clone.fit_transform(X, labels), X)
    np.testing.assert_array_equal(clone.transform(X), X)


def test_a_clone_leaks_no_labels():
    X, y = np.random.default_rng(3).normal(size=(600, 60)), np.arange(600) % 2
    pipeline = make_pipeline(GaussianClone(random_state=0), LogisticRegression())
    assert abs(cross_val_score(pipeline, X, y).mean() - 0.5) < 4 * np.sqrt(0.5 / 600)


def test_resizing_leaves_black_pixels_black():
    images = np.zeros((28, 28, 28))
    images[np.arange(28), :, np.arange(28)] = 255
    resized = ImageResizer(12).fit_transform(images.reshape(28, -1))
    assert resized[resized != 0].min() > 1
