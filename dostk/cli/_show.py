"""``dostk show``."""

import argparse
from pathlib import Path
from typing import Any

from dostk import DensityOfStates, JointDensityOfStates, load
from dostk._validation.checks import printable
from dostk._validation.pipelines import last_step
from dostk.cli._common import Commands, add_output_flag, prepare_output, print_written, result_file
from dostk.cli._summary import describe_dos, describe_fit
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import panels, save_png
from dostk.plotting._dos import NOT_CONVERGED

PLOT = "overlay.png"


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("show", help="summarise saved results and overlay their curves")
    parser.add_argument(
        "results", nargs="+", type=Path, help="saved files, or folders of 'dostk dos'"
    )
    add_output_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    saved = [load(result_file(path)) for path in arguments.results]
    curves: dict[str, Any] = {}
    for path, content in zip(arguments.results, saved, strict=True):
        content = last_step(content)
        dos = getattr(content, "dos_", content)
        if isinstance(dos, DensityOfStates | JointDensityOfStates):
            name = f"{path}{NOT_CONVERGED * (not getattr(content, 'converged_', True))}"
            curves[name] = getattr(dos, "marginal", dos)
            lines = describe_dos(dos) if dos is content else describe_fit(content)
        elif isinstance(content, dict) and "checkpoint" in content:
            lines = ["a checkpoint; run the same fit again to resume it"]
        else:
            lines = [repr(content) if hasattr(content, "get_params") else type(content).__name__]
        print(f"{printable(path)}:", *lines, sep="\n  ")
    if curves:
        prepare_output(arguments.out, [PLOT], arguments.results)
        display = DensityOfStatesDisplay(list(curves.values()), name=list(curves))
        save_png(display.plot(panels(1, 2)).ax_, arguments.out / PLOT)
        print_written(arguments.out, [PLOT])
