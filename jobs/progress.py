"""The progress of training, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .console import inert, note, terminal, warn

if TYPE_CHECKING:
    from ..pipeline.training.launch import Progress


@contextmanager
def training_progress() -> Iterator["Progress"]:
    """A line for each epoch, the workers' warnings, and on a terminal a bar for each run that is going."""
    from rich import progress as bars

    console = terminal(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    bar = bars.Progress(*columns, bars.TimeRemainingColumn(), console=console, transient=True)
    tasks, said = dict[str, bars.TaskID](), set[tuple[str, object]]()

    def once(name: str, what: object) -> bool:
        fresh = (name, what) not in said
        said.add((name, what))
        return fresh

    def show(name: str, status: dict[str, Any]) -> None:
        state = status.get("record", status)
        prefix = "".join(f"{part}: " for part in (name, status.get("stage")) if part)
        if state.get("reason") and once(name, "reason"):
            note(f"{prefix}paradigm {state['paradigm']}, because {state['reason']}")
        if (step := state.get("resumed_from_step")) and once(prefix, ("resumed", step)):
            note(f"{prefix}resumed from the checkpoint at step {step:,}")
        for epoch in state.get("history", ()):
            if once(prefix, epoch["epoch"]):
                note(f"{prefix}epoch {epoch['epoch']}: loss {epoch['loss']:.3f}, dev F1 {100 * epoch['f1']:.2f}")
        for warning in state.get("warnings", ()):
            if once("", warning):
                warn(prefix + warning)
        if "step" not in status:
            if name in tasks:
                bar.remove_task(tasks.pop(name))
        elif console.is_terminal:
            if name not in tasks:
                tasks[name] = bar.add_task("")
            line = f"{prefix}epoch {min(len(status['history']) + 1, status['epochs'])} of {status['epochs']}"
            bar.update(tasks[name], description=inert(line), completed=status["step"], total=status["steps"])
            bar.start()

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
