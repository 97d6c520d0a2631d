"""``dostk demo``."""

import argparse
import textwrap

from sklearn.datasets import load_digits

from dostk import GlobalScaler, WangLandauDoS
from dostk.cli._common import (
    Commands,
    add_run_flags,
    on_terminal,
    prepare_output,
    print_start,
    print_written,
)
from dostk.cli._summary import DOS_FILES, FILES_BESIDE_DOS, describe_fit, power_of_ten, write_dos
from dostk.datasets import select_classes

ROWS_PER_DIGIT = 40


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="a first density of states, with no download")
    add_run_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    prepare_output(arguments.out, DOS_FILES)
    X, y = load_digits(return_X_y=True)
    X, y = select_classes(GlobalScaler().fit_transform(X), y, dict.fromkeys((3, 8), ROWS_PER_DIGIT))
    model = WangLandauDoS(
        checkpoint_dir=arguments.checkpoint_dir,
        n_walkers=32,
        n_jobs=arguments.n_jobs,
        random_state=arguments.random_state,
        verbose=on_terminal(),
    ).fit(X, y)
    print_start(model)
    write_dos(model, arguments.out)
    dos, lowest = model.dos_, model.dos_.min_energy
    story = (
        f"A perceptron with {dos.n_weights} weights, each +1 or -1, has to tell {ROWS_PER_DIGIT} "
        f"handwritten threes from {ROWS_PER_DIGIT} eights. The curve counts how many of its "
        f"2^{dos.n_weights} settings make each number of errors E; the entropy S(E) is the "
        f"logarithm of that count. A random setting makes {dos.mean:.0f} +- {dos.std:.0f} errors. "
        f"About {power_of_ten(dos.entropy[lowest])} settings make {lowest}, which is one in "
        f"{power_of_ten(-dos.log_probability[lowest])}: learning has to find one of those."
    )
    print(textwrap.fill(story, 88), "", *describe_fit(model), sep="\n")
    print_written(arguments.out, DOS_FILES, FILES_BESIDE_DOS)
