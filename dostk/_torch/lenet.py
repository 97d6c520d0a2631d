"""LeNet at any width and depth, and stochastic gradient descent to set beside its solutions."""

import torch
from torch import nn

from dostk._simd.arrays import Array
from dostk._torch.running import steady_torch

CHANNELS, UNITS, SIDE = (6, 16), (120, 84), 28
LEARNING_RATE, BATCH_SIZE, MOST_EPOCHS = 0.01, 2, 300


def lenet(width: float = 1.0, depth: int = 5, n_classes: int = 10) -> nn.Sequential:
    """Return it for images of 28 x 28. A ``depth`` below 5 drops hidden layers from the top."""
    layers: list[nn.Module] = []
    n_inputs, side = 1, SIDE
    for count in (round(width * each) for each in CHANNELS[: depth - 1]):
        layers += [nn.Conv2d(n_inputs, count, 5), nn.ReLU(), nn.MaxPool2d(2)]
        n_inputs, side = count, (side - 4) // 2
    layers.append(nn.Flatten())
    n_inputs *= side**2
    for count in (round(width * each) for each in UNITS[: max(depth - 3, 0)]):
        layers += [nn.Linear(n_inputs, count), nn.ReLU()]
        n_inputs = count
    return nn.Sequential(*layers, nn.Linear(n_inputs, n_classes))


def descend(module: nn.Sequential, X: Array, y: Array, X_test: Array, seed: int) -> Array | None:
    """Train from the "he" prior. If that ends with no row wrong, return the test rows' classes."""
    generator, labels = torch.Generator().manual_seed(seed), torch.tensor(y, dtype=torch.int64)
    rows, test_rows = (torch.tensor(each, dtype=torch.float32) for each in (X, X_test))
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)
    with steady_torch():
        for layer in module:
            for parameter in (own := list(layer.parameters())):
                parameter.normal_(0, (2 / own[0][0].numel()) ** 0.5, generator=generator)
        for _ in range(MOST_EPOCHS):
            for batch in torch.split(torch.randperm(len(rows), generator=generator), BATCH_SIZE):
                optimizer.zero_grad()
                with torch.enable_grad():
                    torch.autograd.backward(
                        nn.functional.cross_entropy(module(rows[batch]), labels[batch])
                    )
                optimizer.step()
            if torch.equal(module(rows).argmax(dim=1), labels):
                return module(test_rows).argmax(dim=1).numpy()
    return None
