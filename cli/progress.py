"""A job's progress on standard error."""

import sys
import threading
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskID, TaskProgressColumn
from rich.text import Text

from drydock.catalog.steps import Steps
from drydock.cli.output import tell

SECONDS_BETWEEN_LOG_LINES = 30


class ProgressBar(Steps):
    """A bar on a terminal, and a line now and then in a log. Close it when the job ends."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._bar = Progress(
            BarColumn(bar_width=12),  # So that the line fits 80 columns.
            TaskProgressColumn(),
            _Pace(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task: TaskID | None = None
        self._lock = threading.Lock()
        self._last_line = time.monotonic()

    def expect(self, total: int, unit: str) -> None:
        with self._lock:
            if self._task is not None:
                self._bar.remove_task(self._task)
            self._task = self._bar.add_task(unit, total=total)
            self._last_line = time.monotonic()
            if self._on_terminal:
                self._bar.start()

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._task is None:
                return
            self._bar.advance(self._task, amount)
            now = time.monotonic()
            if not self._on_terminal and now - self._last_line > SECONDS_BETWEEN_LOG_LINES:
                self._last_line = now
                tell(_pace(self._bar.tasks[0]))

    def say(self, message: str) -> None:
        tell(message)

    def close(self) -> None:
        if self._on_terminal and self._task is not None:
            self._bar.stop()


class _Pace(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_pace(task))


def _pace(task: Task) -> str:
    text = f"{task.completed:,.0f} of {task.total:,.0f} {task.description}"
    if task.completed and task.elapsed:
        rate = task.completed / task.elapsed
        left = timedelta(seconds=round(max(task.remaining or 0, 0) / rate))
        text += f", {rate:,.{0 if rate >= 10 else 1}f} a second, {left} left"
    return text
