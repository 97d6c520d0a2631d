"""Local learning coefficients: python -m benchmarks.coefficients PART [ARGUMENT ...].

dense LOCALIZATION [SEED]       784-64-10 on 2,000 images; the cost is in plain gradients
devinterp dense|transformer     beside devinterp 1.x at five step sizes
wide                            two million weights on 1,000 images
language, residual              a layer of distilgpt2, and ResNet-18's last block
basin                           TorchDoS on 784-64-10, up to beta = 2,000
calibration [RUNS]
"""

import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import nn

from dostk import LocalLearningCoefficient, TorchDoS
from dostk._torch.transformer import modular_addition, train_transformer

from .common import fashion

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import torch_truths as known

FIRST_SEED = 20_000  # no constant was tuned on these
STEP_SIZES = 1e-3, 3e-4, 1e-4, 3e-5, 1e-5


def trained(widths=(64,), n_images=2000, n_steps=1000):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    X, y = (each[:n_images] for each in fashion())
    X, y = torch.tensor((X - X.mean()) / X.std()).float(), torch.tensor(y).long()
    layers = [nn.Linear(a, b) for a, b in zip((784, *widths), (*widths, 10), strict=True)]
    module = nn.Sequential(*[each for layer in layers for each in (layer, nn.ReLU())][:-1])
    optimizer = torch.optim.Adam(module.parameters())
    for _ in range(n_steps):
        rows = torch.randint(len(X), (128,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(X[rows]), y[rows]).backward()
        optimizer.step()
    return module, X, y


def small_transformer():
    torch.set_num_threads(1)
    X, y = (torch.tensor(each[:396]) for each in modular_addition(31, 0))
    module, states = train_transformer(X, y, 31, [2000], 0)
    module.load_state_dict(states[2000])
    return module, X, y


def gradient_seconds(module, X, y):
    start = time.process_time()
    for _ in range(100):
        nn.functional.cross_entropy(module(X), y).backward()
    return (time.process_time() - start) / 100


def report(model, *data):
    start = time.perf_counter(), time.process_time()
    model.fit(*data)
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{wall:.0f} s, {cpu:.0f} s of CPU, {peak:.2f} GiB, converged: {model.converged_}; ", end=""
    )
    if hasattr(model, "value_"):
        losses = f"loss {model.center_loss_:.3f} to {model.mean_loss_:.3f}"
        print(f"{model.value_:.2f} +- {model.se_:.2f}, {losses}, {model.n_steps_:,} gradients")
    return cpu


def dense(localization, seed=0):
    module, X, y = trained()
    model = LocalLearningCoefficient(
        module, localization=float(localization), random_state=int(seed)
    )
    print(f"cost {report(model, X, y) / gradient_seconds(module, X, y):,.0f}")


def devinterp(name):
    """Its runs double in length until the best of five step sizes is within 3% of a long run's."""
    from devinterp.slt.sampler import estimate_learning_coeff_with_summary

    module, X, y = {"dense": trained, "transformer": small_transformer}[name]()
    report(LocalLearningCoefficient(module, random_state=0), X, y)
    report(truth := LocalLearningCoefficient(module, rtol=0.012, random_state=1), X, y)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), 256, shuffle=True)
    for length in 100 * 2 ** np.arange(6):
        start, errors = time.process_time(), []
        for rate in STEP_SIZES:
            result = estimate_learning_coeff_with_summary(
                module,
                loader,
                evaluate=lambda model, batch: nn.functional.cross_entropy(
                    model(batch[0]), batch[1]
                ),
                optimizer_kwargs={"lr": rate, "nbeta": truth.beta_, "localization": 100.0},
                num_draws=int(length),
                num_burnin_steps=int(length),
                init_loss=truth.center_loss_,
                num_chains=4,
                seed=0,
                verbose=False,
            )
            errors.append(result["llc/mean"] / truth.value_ - 1)
        listed = ", ".join(
            f"{error:+.0%} at {rate:g}" for error, rate in zip(errors, STEP_SIZES, strict=True)
        )
        print(
            f"devinterp, {length} draws: {time.process_time() - start:.0f} s of CPU; {listed}",
            flush=True,
        )
        if np.nanmin(np.abs(errors)) < 0.03:
            break


def wide():
    module, X, y = trained((1024, 1024), 1000, 200)
    report(LocalLearningCoefficient(module, n_jobs=2, random_state=0), X, y)


def language():
    import transformers

    module = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = torch.tensor(tokenizer(Path("LICENSE").read_text()).input_ids[:192]).view(8, -1)
    options = {"loss": "module", "parameters": ["*.h.5.attn.*"], "localization": 1e4}
    model = LocalLearningCoefficient(module, max_time=600, n_jobs=2, random_state=0, **options)
    report(model, {"input_ids": tokens, "labels": tokens})


def residual():
    """Its labels are the network's own answers, since ImageNet's images are not at hand."""
    import transformers

    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    X = torch.tensor(fashion()[0][:32]).float().view(-1, 1, 28, 28) / 64 - 2
    X = nn.functional.interpolate(X, 64).repeat(1, 3, 1, 1)
    options = {"parameters": ["*.stages.3.layers.1.*"], "localization": 1e4}
    model = LocalLearningCoefficient(module, max_time=600, n_jobs=2, random_state=0, **options)
    report(model, X, module(X).logits.argmax(dim=1))


def basin():
    module, X, y = trained()
    options = {"loss": "log_loss", "local": True, "prior": 0.1, "max_beta": 2000, "rtol": 0.02}
    report(model := TorchDoS(module, n_jobs=2, random_state=0, **options), X, y)
    state = model.dos_.thermodynamics(2000)
    print(f"ln Z = {state.log_partition:.1f} +- {state.log_partition_se:.1f}")


def calibration(n_runs=20):
    cases = {
        "regression, 100,000 weights": partial(
            known.tethered_regression, n_weights=10**5, n_rows=30
        ),
        "off its minimum": partial(
            known.tethered_regression, n_weights=10**5, n_rows=30, offset=3.0
        ),
        "50,000 singular pairs": partial(known.products, n_pairs=50_000),
        "off the crossing": partial(known.products, n_pairs=50_000, start=1.0),
        "50 singular pairs": known.products,
        "a ReLU network": known.relu_network,
    }
    for name, problem in cases.items():
        seeds = range(FIRST_SEED, FIRST_SEED + int(n_runs))
        z = np.array(Parallel(2)(delayed(known.coefficient_score)(problem, s) for s in seeds))
        figures = np.sqrt(np.mean(z**2)), z.mean(), np.abs(z).max()
        print("{}: RMS z {:.2f}, mean {:+.2f}, worst {:.1f}".format(name, *figures), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = dense, devinterp, wide, language, residual, basin, calibration
    {part.__name__: part for part in parts}[sys.argv[1]](*sys.argv[2:])
