import numpy as np
import pandas as pd
import pytest
from PIL import Image
from truth import classify, flatten

from dostk.datasets import (
    from_torchvision,
    make_random_labels,
    make_teacher,
    make_two_gaussians,
    select_classes,
)


@pytest.mark.parametrize(("hidden", "n_classes"), [((), 2), ((4,), 2), ((3, 4), 3)])
@pytest.mark.parametrize("inputs", ["gaussian", "binary"])
def test_the_teacher_makes_no_errors(hidden, n_classes, inputs):
    options = {"hidden_layer_sizes": hidden, "n_classes": n_classes, "inputs": inputs}
    X, y, teacher = make_teacher(30, 6, return_teacher=True, random_state=0, **options)
    np.testing.assert_array_equal(classify(X, flatten(teacher)[None], hidden, n_classes)[0], y)
    assert len(set(y)) == n_classes


def test_random_labels_are_fair_and_unrelated():
    X, y = make_random_labels(10_000, 3, inputs="binary", random_state=0)
    assert np.abs(np.c_[X, np.ones(10_000)].T @ (2 * y - 1)).max() < 4 * 100


@pytest.mark.parametrize("alignment", [-1, -0.4, 0, 0.7, 1])
def test_two_gaussians_obey_equations_3_and_4(alignment):
    X, y = make_two_gaussians(
        (2, 3), 9, separation=1.5, alignment=alignment, noise=0, random_state=0
    )
    first, second, rest = X[y == 0][0], X[y == 1][0], 1 - abs(alignment)
    assert np.linalg.norm(first - second) == pytest.approx(1.5 * np.hypot(1 - alignment, rest))
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert cosine == pytest.approx(alignment / np.hypot(alignment, rest))
    assert np.bincount(y).tolist() == [2, 3]


def test_mislabelling_flips_labels_only():
    (X, y), (same, flipped) = (
        make_two_gaussians(40, 5, n_mislabeled=n, random_state=0) for n in (0, 7)
    )
    np.testing.assert_array_equal(X, same)
    assert np.sum(y != flipped) == 7


def test_select_classes():
    X, y = pd.DataFrame({"row": range(9)}), pd.Series(list("abc") * 3)
    assert select_classes(X, y, {"c": 1, "a": 2})[0].row.tolist() == [0, 2, 3]
    rows, labels = select_classes(X, y, {"a": 3, "b": 2}, shuffle=True, random_state=0)
    assert sorted(labels) == list("aaabb")
    assert y[rows.row].tolist() == labels.tolist()
    with pytest.raises(ValueError, match="has 3 rows, but 4"):
        select_classes(X, y, {"a": 4})
    with pytest.raises(ValueError, match="no class 'z'"):
        select_classes(X, y, {"z": 1})


def test_pairs_of_images_and_labels():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    X, y = from_torchvision([(Image.fromarray(image), 7) for image in images])
    assert (X.tolist(), y.tolist()) == (images.reshape(2, -1).tolist(), [7, 7])


def test_a_real_torchvision_data_set(tmp_path):
    torchvision = pytest.importorskip("torchvision")
    images = np.random.default_rng(0).integers(256, size=(2, 5, 5, 3), dtype=np.uint8)
    for name, image in zip("ab", images, strict=True):
        (tmp_path / name).mkdir()
        Image.fromarray(image).save(tmp_path / name / "image.png")
    X, y = from_torchvision(
        torchvision.datasets.ImageFolder(tmp_path, torchvision.transforms.ToTensor())
    )
    np.testing.assert_allclose(X, images.transpose(0, 3, 1, 2).reshape(2, -1) / 255, rtol=1e-6)
    assert y.tolist() == [0, 1]
