"""``dostk dos --ising``."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from dostk import SystemDoS
from dostk._files.instances import FORMATS, SIGNS, read_instance
from dostk._files.options import check_options
from dostk._io.files import write_csv
from dostk.cli import _common
from dostk.cli._summary import (
    DOS_FILES,
    FILES_BESIDE_DOS,
    STATE_FILE,
    THERMAL_FILES,
    describe_fit,
    write_dos,
)
from dostk.plotting import ThermodynamicsDisplay
from dostk.plotting._canvas import panels, save_png
from dostk.systems import Ising

OWN_FLAGS = ("ising_format", "ising_sign", "fields")
RUN_FLAGS = (
    "tol rtol bins energy_range schedule n_walkers n_windows max_steps max_time checkpoint_dir"
)
OTHER_FLAGS = "ising out n_jobs random_state run defaults"
READING_FLAGS = "ignore header delimiter decimal index encoding array skip_rows transpose"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("spins in place of a network; see SystemDoS").add_argument
    add("--ising", type=Path, metavar="FILE",
        help="the couplings J: a matrix, rows 'i j J', or an instance file")  # fmt: skip
    add("--ising-format", choices=FORMATS, help="if the file does not show it")
    add("--ising-sign", choices=SIGNS,
        help="minus: E = -sum J s s - sum h s (default); plus: as in Max-Cut")  # fmt: skip
    add("--fields", type=Path, metavar="FILE", help="h: one number per spin, or lines 'site h'")


def run(arguments: argparse.Namespace) -> None:
    used = {*OWN_FLAGS, *RUN_FLAGS.split(), *OTHER_FLAGS.split(), *READING_FLAGS.split()}
    _common.refuse_flags(arguments, sorted(vars(arguments).keys() - used), "is not for --ising")
    meaning = arguments.ising_format, arguments.ising_sign, arguments.fields
    instance = read_instance(arguments.ising, *meaning, check_options(vars(arguments)))
    system = Ising._from_instance(instance)
    given = {name: getattr(arguments, name) for name in RUN_FLAGS.split()}
    model = SystemDoS(
        n_jobs=arguments.n_jobs,
        random_state=arguments.random_state,
        verbose=_common.on_terminal(),
        **{name: value for name, value in given.items() if value is not None},
    )
    whole = arguments.energy_range is None
    files = [*DOS_FILES, STATE_FILE, *THERMAL_FILES * whole]
    _common.prepare_output(arguments.out, files, [arguments.ising, arguments.fields])

    _common.print_start(model.fit(system))
    write_dos(model, arguments.out)
    spins = zip(system.labels, model.ground_state_.tolist(), strict=True)
    write_csv(arguments.out / STATE_FILE, [{"site": site, "spin": spin} for site, spin in spins])
    size, *rest = describe_fit(model)
    hint = " (the sign of Max-Cut and most instances is --ising-sign plus)"
    formula = instance.formula + hint * (instance.sign < 0 and arguments.ising_sign is None)
    print(size, formula, *rest, f"lowest energy seen: {model.ground_energy_:.10g}", sep="\n")
    if whole:
        _write_thermodynamics(model, arguments.out)
    _common.print_written(arguments.out, files, FILES_BESIDE_DOS)


def _write_thermodynamics(model: BaseEstimator, folder: Path) -> None:
    n_rows = 1 + ("magnetization" in model.thermodynamics(0))
    display = ThermodynamicsDisplay.from_estimator(model, ax=panels(n_rows, 3), kind="all")
    if not model.converged_:
        display.figure_.suptitle("Not converged")
    temperatures = display.temperatures_
    state = model.thermodynamics(1 / temperatures)
    rows = np.column_stack([temperatures, *state.values()]).tolist()
    table, plot = (folder / name for name in THERMAL_FILES)
    write_csv(table, [dict(zip(["temperature", *state], row, strict=True)) for row in rows])
    save_png(display.ax_, plot)
    for name in (each for each in ("heat_capacity", "susceptibility") if each in state):
        peak = np.nan_to_num(state[name]).argmax()
        height, se, place = state[name][peak], state[f"{name}_se"][peak], temperatures[peak]
        error = f" +- {se:.2g}" * bool(se) if np.isfinite(se) else " (no error bar)"
        print(f"{name.replace('_', ' ')}: peak of {height:.4g}{error} near T = {place:.3g}")
