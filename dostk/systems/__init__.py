"""Spin systems and users' own energies, for :class:`dostk.SystemDoS`."""

from dostk.systems._custom import Custom
from dostk.systems._ising import Ising
from dostk.systems._potts import Potts

__all__ = ["Custom", "Ising", "Potts"]
