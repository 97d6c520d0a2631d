"""The progress bar behind ``verbose=1``."""

from types import TracebackType
from typing import Self


class Progress:
    """A bar on standard error that costs nothing when it is off.

    Only one bar can be live on a terminal, so a bar inside another one stays silent.
    """

    _live = False

    def __init__(self, title: str, enabled: bool) -> None:
        self.title = title
        self.enabled = enabled

    def __enter__(self) -> Self:
        self.enabled = self.enabled and not Progress._live
        if self.enabled:
            from rich import progress
            from rich.console import Console

            Progress._live = True
            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.fields[note]}", markup=False),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(self.title, total=1.0, note="")
            self._bar.start()
        return self

    def update(self, fraction: float, note: str = "") -> None:
        if self.enabled:
            self._bar.update(self._task, completed=min(fraction, 1.0), note=note)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.enabled:
            Progress._live = False
            self._bar.stop()
