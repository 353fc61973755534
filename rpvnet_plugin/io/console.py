"""What a command says while it works. Only the first rank speaks."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .ranks import shard_from_environment

PAUSE = 5.0  # seconds between lines
Item = TypeVar("Item")
_shown: list[Progress] = []  # the display that is open, if any


def say(line: str) -> None:
    if shard_from_environment()[0] == 0:
        print(line, flush=True)


def warn(line: str) -> None:
    if shard_from_environment()[0] == 0:
        print(f"warning: {line}", file=sys.stderr)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """The items, with a bar while they are taken. Redirected output gets a line now and then.

    Args:
        total: How many there are, if it is known and `items` has no length.
    """
    if shard_from_environment()[0]:
        return items
    total = len(items) if isinstance(items, Sized) else total
    show = _with_bar if Console(stderr=True).is_terminal else _with_lines
    return show(items, description, total)


def _with_bar(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    if _shown:  # a terminal takes one display, so a step within another adds a row to it
        task = _shown[0].add_task(description, total=total)
        try:
            yield from _shown[0].track(items, total, task_id=task, update_period=1)
        finally:
            for bar in _shown:
                bar.remove_task(task)
        return
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=1,
        redirect_stdout=sys.stdout.isatty(),  # or what is printed meanwhile would miss its pipe
    ) as bar:
        _shown.append(bar)
        try:
            yield from bar.track(items, total, description=description, update_period=1)
        finally:
            _shown.clear()


def _with_lines(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    of_total, due = f" of {total:,}" if total else "", time.monotonic() + PAUSE
    for done, item in enumerate(items):
        if time.monotonic() > due:
            print(f"{description}: {done:,}{of_total}", file=sys.stderr, flush=True)
            due = time.monotonic() + PAUSE
        yield item
