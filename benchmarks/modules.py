"""Torch modules: python -m benchmarks.modules PART [ARGUMENT ...].

coefficients [SECONDS]      learning coefficients of linear networks, beside devinterp's
rough RTOL                  the same for 10-10-10 alone, with an rtol
deep SECONDS                the same for 16-16-16-16-16
evidence WEIGHTS            ln Z of a linear regression
nested WEIGHTS SECONDS      the same beside dynesty
lenet IMAGES CLASSES SECONDS    ln P(E = 0) of a half-width LeNet
guesses IMAGES              the same for two classes, beside a loop of guesses
calibration [RUNS]
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from scipy.special import ndtri
from scipy.stats import binom
from torch import nn

from dostk import TorchDoS
from dostk._torch.lenet import lenet as make_lenet
from dostk.datasets import fetch_fashion_mnist, select_classes

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import torch_truths as known

SQUARES = {"loss": "squared_error", "prior": 1.0}
RUN = {"n_jobs": 2, "random_state": 1}
NETWORKS = [((5, 3, 5), 0), ((6, 4, 6), 3), ((6, 5, 6), 3), ((10, 10, 10), 5)]
BETA, FIRST_SEED = 1e6, 20_000  # no constant was tuned on these seeds


def fit(model, *data):
    start = time.perf_counter(), time.process_time()
    model.fit(*data)
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    print(f"{wall:.0f} s, {cpu:.0f} s of CPU, converged: {model.converged_}; ", end="")
    return model


def report_coefficient(widths, rank, truth, seconds, rtol=0.0):
    module, X, y = known.linear_network(widths, rank)
    print(f"{widths}, rank {rank}, λ = {truth}: ", end="")
    model = TorchDoS(module, max_beta=BETA, max_time=float(seconds), rtol=rtol, **SQUARES, **RUN)
    result = fit(model, X, y).learning_coefficient()
    print(f"{result.value:.2f} +- {result.se:.2f}, later {result.later:.2f}", flush=True)


def langevin(module, X, y, rate):
    """Return devinterp's estimate from the teacher's own parameters, with its error over chains."""
    from devinterp.slt.sampler import estimate_learning_coeff_with_summary

    rows = torch.utils.data.TensorDataset(*(torch.tensor(each).float() for each in (X, y)))
    result = estimate_learning_coeff_with_summary(
        module,
        torch.utils.data.DataLoader(rows, len(X)),
        evaluate=lambda model, batch: nn.functional.mse_loss(model(batch[0]), batch[1]),
        optimizer_kwargs={"lr": rate, "nbeta": 1e4, "localization": 1.0},
        num_draws=1500,
        num_burnin_steps=1500,
        num_chains=4,
        seed=0,
        verbose=False,
    )
    return f"{result['llc/mean']:.2f} +- {result['llc/std'] / 2:.2f} at a step of {rate:g}"


def coefficients(seconds=300):
    for widths, rank in NETWORKS:
        report_coefficient(widths, rank, known.aoyagi_watanabe(widths, rank), seconds)
        for rate in (1e-5, 1e-4):
            start, text = time.process_time(), langevin(*known.linear_network(widths, rank), rate)
            print(f"  devinterp: {text}, {time.process_time() - start:.0f} s of CPU", flush=True)


def rough(rtol):
    report_coefficient(*NETWORKS[-1], known.aoyagi_watanabe(*NETWORKS[-1]), 300, float(rtol))


def deep(seconds):
    report_coefficient((16,) * 5, 4, 101, seconds)  # by Aoyagi (2024)


def evidence(count, seed=0):
    """Return the CPU seconds, the true error and the stated one."""
    count, start = int(count), time.process_time()
    module, X, y, truth = known.regression(count, 2 * count, seed)
    beta = depth_beta(count)
    model = TorchDoS(module, max_beta=beta, tol=1, **SQUARES, **RUN | {"random_state": seed})
    state = fit(model, X, y).dos_.thermodynamics(beta)
    gap, se = state.log_partition - truth(beta), state.log_partition_se
    print(f"{-state.entropy:.0f} nats deep; ln Z is off by {gap:+.2f} +- {se:.2f}", flush=True)
    return time.process_time() - start, gap, se


def depth_beta(count):
    """Return a beta that takes 100 weights or more over 500 nats deep."""
    return count * max(np.exp(1100 / max(count, 100)), 20)


def nested(count, seconds):
    """dynesty's time goes as its live points and its depth, and its variance as depth / points."""
    import dynesty

    count, n_live = int(count), 2 * int(count) + 1
    cpu, gaps, errors = np.transpose([evidence(count, seed) for seed in range(4)])
    _, X, y, truth = known.regression(count, 2 * count, 0)
    beta, start = depth_beta(count), time.process_time()
    sampler = dynesty.NestedSampler(
        lambda w: -beta * np.mean((X @ w - y) ** 2),
        ndtri,
        count,
        n_live,
        rstate=np.random.default_rng(0),
    )
    for _ in sampler.sample(dlogz=0.1):
        if (spent := time.process_time() - start) > float(seconds):
            print(f"dynesty: at a depth of {sampler.it / n_live:.0f} nats after {spent:.0f} s")
            break
    else:
        sampler.add_final_live(print_progress=False)
        gap, se = sampler.results.logz[-1] - truth(beta), sampler.results.logzerr[-1]
        print(f"dynesty, {n_live} points: {spent:.0f} s; ln Z is off by {gap:+.2f} +- {se:.2f}")
    true, stated = (np.sqrt(np.mean(each**2)) for each in (gaps, errors))
    print(f"dostk: {cpu.mean():.0f} s of CPU; RMS error {true:.2f}, stated {stated:.2f}")


def images(count, n_classes):
    X, y = fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
    mean, spread = X[:10_000].mean(), X[:10_000].std()
    X, y = select_classes(X, y, dict.fromkeys(range(n_classes), count // n_classes))
    return ((X - mean) / spread).reshape(-1, 1, 28, 28).astype(np.float32), y


def lenet(count, n_classes, seconds, tol=1, n_jobs=2):
    module, options = make_lenet(0.5, 5, int(n_classes)), RUN | {"n_jobs": n_jobs}
    model = TorchDoS(module, energy_range=(0, 0), tol=tol, max_time=float(seconds), **options)
    dos = fit(model, *images(int(count), int(n_classes))).dos_
    print(f"ln P = {dos.entropy[0]:.2f} +- {dos.entropy_se[0]:.2f}, {model.n_steps_:,} steps")


def guesses(count):
    lenet(count, 2, 600, tol=0.25, n_jobs=1)
    torch.set_num_threads(1)
    module, (X, y) = make_lenet(0.5, 5, 2), map(torch.tensor, images(int(count), 2))
    layers = [list(layer.parameters()) for layer in module]
    start, n_hits, n_draws = time.process_time(), 0, 0
    with torch.no_grad():
        while n_hits < 16:
            for own in layers:
                for parameter in own:
                    parameter.normal_(0, (2 / own[0][0].numel()) ** 0.5)
            n_hits, n_draws = n_hits + torch.equal(module(X).argmax(1), y.long()), n_draws + 1
    seconds = time.process_time() - start
    print(f"a loop: {seconds:.0f} s, ln P = {np.log(n_hits / n_draws):.2f}, {n_draws:,} draws")


def scores(case, seed):
    if case == "λ of 4-3-4, rank 1":
        module, X, y = known.linear_network((4, 3, 4), 1)
        model = TorchDoS(module, max_beta=BETA, tol=2, random_state=seed, **SQUARES).fit(X, y)
        result = model.learning_coefficient()
        return (result.value - known.aoyagi_watanabe((4, 3, 4), 1)) / result.se
    if case == "ln Z of 60 weights":
        module, X, y, truth = known.regression(60, 120, seed)
        model = TorchDoS(module, max_beta=1e5, tol=1, random_state=seed, **SQUARES).fit(X, y)
        state = model.dos_.thermodynamics(1e5)
        return (state.log_partition - truth(1e5)) / state.log_partition_se
    ends = (0, 0) if "alone" in case else None
    model = TorchDoS(nn.Linear(30, 1, bias=False), energy_range=ends, tol=1, random_state=seed)
    dos = model.fit(np.eye(30), np.arange(30) % 2).dos_
    return (dos.entropy[0] - binom.logpmf(0, 30, 0.5)) / dos.entropy_se[0]


def calibration(n_runs=30):
    errors = "E = 0 of 30 orthogonal rows"
    for case in ("λ of 4-3-4, rank 1", "ln Z of 60 weights", errors, f"{errors}, alone"):
        z = np.array(Parallel(2)(delayed(scores)(case, FIRST_SEED + k) for k in range(int(n_runs))))
        figures = np.sqrt(np.mean(z**2)), z.mean(), np.abs(z).max()
        print("{}: RMS z {:.2f}, mean {:+.2f}, worst {:.1f}".format(case, *figures), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = coefficients, rough, deep, evidence, nested, lenet, guesses, calibration
    {part.__name__: part for part in parts}[sys.argv[1]](*sys.argv[2:])
