"""The warnings that dostk gives. Each says what it means and what to do.

Filter them by class, as in ``warnings.simplefilter("error", dostk.exceptions.DostkWarning)``.
"""

from sklearn.exceptions import ConvergenceWarning as _ConvergenceWarning

__all__ = [
    "ApproximationWarning",
    "BinningWarning",
    "DataWarning",
    "DostkWarning",
    "EmptyRangeWarning",
    "FileWarning",
    "FloorWarning",
    "HiddenLevelsWarning",
    "InexactWarning",
    "NotConvergedWarning",
    "SlowMixingWarning",
    "SlowRunWarning",
    "TrainingWarning",
    "UndersampledWarning",
]


class DostkWarning(UserWarning):
    """The base of every warning that dostk gives."""


class NotConvergedWarning(DostkWarning, _ConvergenceWarning):
    """The steps, the time or the iterations ran out before the result was as precise as asked.

    Finite error bars still hold, unless a known state was never reached. Raise the limit that the
    message names, or ask for less.
    """


class HiddenLevelsWarning(DostkWarning, _ConvergenceWarning):
    """The run ended well, but the rows may hide levels that no walker can find.

    Levels reported as empty may hold many networks. A longer run does not help: centre and scale
    the features, and drop near copies of rows and columns.
    """


class EmptyRangeWarning(DostkWarning, _ConvergenceWarning):
    """No state was found in the range asked for. Move it to the levels that the message names."""


class SlowMixingWarning(DostkWarning, _ConvergenceWarning):
    """Markov chains did not cross between a model's modes, so their weights are not known.

    Samples look plausible, but averages and ln Z may be wrong. Regularise the model more strongly,
    or give the chains more steps.
    """


class TrainingWarning(DostkWarning, _ConvergenceWarning):
    """A layer of a stack diverged or learned nothing. Change the setting that the message names."""


class InexactWarning(DostkWarning):
    """Some outputs are decided by digits that dostk does not keep, so the counts may be off.

    Centre the features, bring them to similar scales, and drop totals and near copies.
    """


class BinningWarning(DostkWarning):
    """The bins are too coarse for a part of the spectrum, or many states lie on their edges.

    Pass other edges as ``bins``.
    """


class FloorWarning(DostkWarning):
    """Levels are too rare for the default floor, and were not measured.

    Lower ``min_log_probability``, or name the levels in ``energy_range``.
    """


class ApproximationWarning(DostkWarning):
    """An approximation is used outside the conditions under which it holds.

    Check it on a smaller problem, by sampling or enumeration. For a learning coefficient that has
    not levelled off, raise ``max_beta``.
    """


class UndersampledWarning(DostkWarning):
    """There are too few rows for a quantity or for its error bar. Use more rows or fewer units."""


class DataWarning(DostkWarning):
    """The input is allowed, but is probably not what was meant. Check what the message names."""


class FileWarning(DostkWarning):
    """A file was read by a guess or in part, or is left over from another run.

    The message says what was done, and which option decides it.
    """


class SlowRunWarning(DostkWarning):
    """The result is not affected, but it will take longer than it need or than one would expect."""
