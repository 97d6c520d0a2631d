"""``dostk dos --ising``."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dostk import SystemDoS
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
from dostk.datasets._couplings import LAYOUTS, read_couplings, without_preamble
from dostk.plotting import ThermodynamicsDisplay
from dostk.plotting._canvas import panels, save_png
from dostk.systems import Ising

OWN_FLAGS = ("ising_format", "fields")
RUN_FLAGS = "tol bins energy_range schedule n_walkers n_windows max_steps max_time checkpoint_dir"
OTHER_FLAGS = "ising out n_jobs random_state run defaults"
READING_FLAGS = "ignore header delimiter decimal index encoding array skip_rows transpose"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("spins in place of a network; see SystemDoS").add_argument
    add("--ising", type=Path, metavar="FILE",
        help="J of E = -sum J s s - sum h s: a symmetric matrix, or rows 'i j J'")  # fmt: skip
    add("--ising-format", choices=LAYOUTS, help="if the file could be either")
    add("--fields", type=Path, metavar="FILE", help="h: one number per spin")


def run(arguments: argparse.Namespace) -> None:
    used = {*OWN_FLAGS, *RUN_FLAGS.split(), *OTHER_FLAGS.split(), *READING_FLAGS.split()}
    _common.refuse_flags(arguments, sorted(vars(arguments).keys() - used), "is not for --ising")
    system = _read_system(arguments)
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
    print(*describe_fit(model), f"lowest energy seen: {model.ground_energy_:.10g}", sep="\n")
    if whole:
        _write_thermodynamics(model, arguments.out)
    _common.print_written(arguments.out, files, FILES_BESIDE_DOS)


def _read_system(arguments: argparse.Namespace) -> Ising:
    clean = partial(without_preamble, layout=arguments.ising_format)
    table, _, names = _common.read_file(arguments, arguments.ising, clean)
    try:
        couplings, fields, labels = read_couplings(table, names, arguments.ising_format)
        if arguments.fields is None:
            return Ising(couplings, fields, labels=labels)
        if fields.any():
            raise ValueError("it has fields of its own, which do not go with --fields.")
    except ValueError as error:
        raise ValueError(f"Cannot read {arguments.ising}: {error}") from error
    column = _common.read_file(arguments, arguments.fields)[0]
    if sorted(column.shape) != [1, len(labels)]:
        raise ValueError(
            f"{arguments.fields} must hold one row or column of {len(labels)} numbers, but has the "
            f"shape {column.shape}."
        )
    return Ising(couplings, column.ravel(), labels=labels)


def _write_thermodynamics(model: Any, folder: Path) -> None:
    display = ThermodynamicsDisplay(model.dos_).plot(panels(1, 3))
    if not model.converged_:
        display.figure_.suptitle("Not converged")
    temperatures = display.temperatures_
    state = model.dos_.thermodynamics(1 / temperatures)
    rows = np.column_stack([temperatures, *state.values()]).tolist()
    table, plot = (folder / name for name in THERMAL_FILES)
    write_csv(table, [dict(zip(["temperature", *state], row, strict=True)) for row in rows])
    save_png(display.ax_, plot)
    peak = state.heat_capacity.argmax()
    se = state.heat_capacity_se[peak]
    error = f"+- {se:.2g}" if np.isfinite(se) else "(no error bar)"
    height, place = state.heat_capacity[peak], temperatures[peak]
    print(f"heat capacity: peak of {height:.4g} {error} near T = {place:.3g}")
