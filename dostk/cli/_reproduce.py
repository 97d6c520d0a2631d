"""``dostk reproduce``."""

import argparse

from dostk._io.files import write_csv
from dostk._validation.checks import check_int
from dostk.cli import _common
from dostk.cli._common import Commands
from dostk.experiments._catalogue import EXPERIMENTS, summary
from dostk.experiments._study import Study
from dostk.plotting._canvas import save_png


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("reproduce", help="run an experiment of the papers")
    parser.add_argument("name", nargs="?", help="the experiment")
    parser.add_argument("--list", action="store_true", help="list the experiments")
    parser.add_argument("--quick", action="store_true", help="a small version, within a minute")
    parser.add_argument(
        "--method",
        choices=("pcd", "balanced"),
        default="pcd",
        help="how the thesis's stacks are trained; the default is the thesis's own way",
    )
    parser.add_argument(
        "--max-pairwise-units",
        type=int,
        default=Study.max_pairwise_units,
        metavar="N",
        help="fit no pairwise model to wider layers, which saves most of the time",
    )
    _common.add_image_flags(parser)
    _common.add_run_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        for name in EXPERIMENTS:
            print(f"{name:18}{summary(name)}")
        return
    name = arguments.name
    if name not in EXPERIMENTS:
        problem = "Name an experiment" if name is None else f"There is no experiment {name!r}"
        raise ValueError(f"{problem}; choose from {', '.join(EXPERIMENTS)}.")
    table, plot = files = [f"{name}.csv", f"{name}.png"]
    _common.prepare_output(arguments.out, files)
    arguments.checkpoint_dir = arguments.checkpoint_dir or arguments.out / "checkpoints"
    study = Study(
        quick=arguments.quick,
        seed=check_int("--random-state", arguments.random_state, 0, 10**9),
        n_jobs=arguments.n_jobs,
        checkpoint_dir=arguments.checkpoint_dir,
        data_home=arguments.data_home,
        download=not arguments.no_download,
        verbose=bool(_common.on_terminal()),
        method=arguments.method,
        max_pairwise_units=check_int(
            "--max-pairwise-units", arguments.max_pairwise_units, 10, 2000
        ),
    )
    rows, axes = EXPERIMENTS[name].run(study)
    write_csv(arguments.out / table, rows)
    save_png(axes, arguments.out / plot)
    print(*study.notes, sep="\n")
    _common.print_written(arguments.out, files)
