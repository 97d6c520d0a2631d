"""What the experiments share: their settings, their data, and sweeps that skip finished runs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed

from dostk import DensityOfStates, WangLandauDoS
from dostk._density.assembly import Census, density_of
from dostk._density.binning import binning_of_errors
from dostk._io.files import PathLike
from dostk._runtime.parallel import count_jobs
from dostk._runtime.progress import Progress
from dostk._runtime.running import Checkpoint, fingerprint
from dostk._simd.arrays import Array
from dostk.datasets._images import LOADERS

T = TypeVar("T")
Options = dict[str, Any]  # an estimator's parameters
Rows = list[dict[str, Any]]
Findings = tuple[Rows, object]


@cache
def code_fingerprint() -> str:
    """Hash the package's sources, which a wheel holds for its kernels too."""
    root = Path(__file__).parents[1]
    sources = sorted(
        p for p in root.rglob("*") if p.suffix in (".py", ".pyx", ".pxi", ".pxd", ".h")
    )
    return fingerprint(*(np.frombuffer(path.read_bytes(), np.uint8) for path in sources))[:12]


@dataclass
class Study:
    quick: bool
    seed: int
    n_jobs: int | None
    checkpoint_dir: PathLike
    data_home: PathLike | None
    download: bool
    verbose: bool
    method: str = "pcd"  # of training the thesis's stacks
    max_pairwise_units: int = 2000
    notes: list[str] = field(default_factory=list)  # printed at the end

    @property
    def cache(self) -> Path:
        """The folder of this code's runs. Another version's results must not pass for its own."""
        return Path(self.checkpoint_dir) / f"code-{code_fingerprint()}"

    def choose(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def seeds(self, count: int) -> range:
        return range(1000 * self.seed, 1000 * self.seed + count)

    def options(self, **options: object) -> dict[str, Any]:
        """Return an estimator's parameters, with this study's seed and checkpoints."""
        return options | {"random_state": self.seed, "checkpoint_dir": self.cache}

    def sweep(
        self, title: str, task: Callable[..., T], cases: Sequence[tuple[Any, ...]]
    ) -> list[T]:
        """Return ``task(*case)`` for each case, in parallel, skipping those already on the disk."""
        keys = [fingerprint(task.__module__, task.__name__, *case) for case in cases]
        files = [Checkpoint(self.cache, "run", key) for key in keys]
        results = [file.read() for file in files]
        todo = [index for index, result in enumerate(results) if result is None]
        if len(todo) < len(cases):
            self.notes.append(f"{title}: skipped {len(cases) - len(todo)} finished runs.")
        with Progress(title, self.verbose) as progress:
            parallel = Parallel(count_jobs(self.n_jobs), return_as="generator_unordered")
            calls = (delayed(_attempt)(index, task, cases[index], files[index]) for index in todo)
            for done, (index, result) in enumerate(parallel(calls), len(cases) - len(todo) + 1):
                results[index] = result
                progress.update(done / len(cases), f"{done}/{len(cases)} runs")
        doubts = [message for _, messages in results for message in messages]
        if doubts:
            self.notes += [f"Warning: {doubt}" for doubt in list(dict.fromkeys(doubts))[:8]]
        return [value for value, _ in results]

    def densities(
        self, title: str, data: Sequence[tuple[Array, Array]], **options: object
    ) -> list[DensityOfStates]:
        """Return the density of states of each data set."""
        return self.sweep(title, fit_density, [(X, y, self.options(**options)) for X, y in data])

    def images(self, names: Sequence[str]) -> dict[str, tuple[Array, Array]]:
        """Return the image sets that can be had, and note those that cannot."""
        sets, causes = {}, []
        for name in names:
            for subset, download in (("train", False), ("test", False), ("train", self.download)):
                try:
                    sets[name] = LOADERS[name](
                        subset=subset,
                        data_home=self.data_home,
                        download_if_missing=download,
                        return_X_y=True,
                    )
                except OSError as error:
                    cause = str(error)
                    continue
                if subset == "test":
                    count = len(sets[name][1])
                    self.notes.append(
                        f"Used the {count:,} test images of {name}: no others are here."
                    )
                break
            else:
                causes.append(cause)
                self.notes.append(f"Lacked {name}. {cause}")
        if not sets:
            raise FileNotFoundError(" ".join(causes))
        return sets

    def digits(self) -> tuple[str, tuple[Array, Array]]:
        """Return MNIST by name, or Fashion-MNIST in its place."""
        try:
            return self.images(["mnist"]).popitem()
        except FileNotFoundError:
            self.notes.append("Used fashion-mnist in place of the digits.")
            return self.images(["fashion-mnist"]).popitem()


def _attempt(
    index: int, task: Callable[..., Any], case: tuple[Any, ...], file: Checkpoint
) -> tuple[int, Any]:
    """Run a case and store it with its warnings, which would be lost in a worker process."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        value = task(*case)
    result = value, [str(warning.message) for warning in caught]
    file.write(result)
    return index, result


def fit_density(X: Array, y: Array, options: Options) -> DensityOfStates:
    dos: DensityOfStates = WangLandauDoS(**options).fit(X, y).dos_
    return dos


def curve_rows(dos: Any, labels: Mapping[str, object]) -> Rows:
    return [{**labels, **record} for record in dos.to_records()]


def average(results: Sequence[DensityOfStates]) -> DensityOfStates:
    """Average the probabilities over data sets. The error is that of this mean."""
    shares = np.array([dos.probability for dos in results])
    mean, n_weights = shares.mean(axis=0), results[0].n_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        se = (shares / mean).std(axis=0, ddof=1) / np.sqrt(len(results))
        census = Census.plain(results[0].energies, np.log(mean) + results[0].log_volume, se)
    binning = binning_of_errors(np.ones(len(mean) - 1))
    return density_of(census, binning, n_weights, results[0].log_volume, "errors")
