"""What the TensorBoard tab can open in one log directory, by run, launch, worker and profiling cycle."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from syncscope.read.files.filenames import worker_in_name
from syncscope.read.files.launches import Cycle, Launch, Member, date_of
from syncscope.render.plain import date_text
from syncscope.support.sorting import natural_order
from syncscope.web.tasks import Run

_ALL_WORKERS = "All workers, as one job"


class Choice(Struct, kw_only=True):
    """One trace, or with an empty `worker` the traces of one cycle."""

    run: str
    launch: str  # Its first file
    launch_label: str
    worker: str
    worker_label: str
    cycle_label: str
    files: list[str]  # Relative to the run
    contents: list[str]  # Of those files that are ready: ids that a new name or time of change leaves as they are
    key: str | None  # None while the file is still being written


def choices_in(
    prefix: str, root: Path, launches: Sequence[Launch], contents: Mapping[Path, str | None]
) -> Iterator[tuple[Choice, Run | None]]:
    """`contents` has every file, with None for one that is not ready. In each run, the latest launch comes first."""
    grouped = {Path(member.file) for launch in launches for member in launch.members}
    loose = [Member(str(path)) for path in contents if path not in grouped]
    by_run: dict[Path, list[Launch]] = defaultdict(list)
    for launch in (*reversed(launches), *(Launch(member.folder, [(member,)]) for member in loose)):
        by_run[Path(launch.folder) if Path(launch.folder).is_relative_to(root) else root].append(launch)

    for folder in sorted(by_run, key=lambda each: natural_order(str(each))):
        run = Path(prefix, folder.relative_to(root)).as_posix()
        for launch, label in zip(by_run[folder], _launch_labels(by_run[folder], folder), strict=True):
            for worker, worker_label, cycle_label, members in _in_launch(launch, folder):
                ready = [content for member in members if (content := contents[Path(member.file)])]
                choice = Choice(
                    run=run,
                    launch=_file(launch.members[0], folder),
                    launch_label=label,
                    worker=worker,
                    worker_label=worker_label,
                    cycle_label=cycle_label,
                    files=[_file(member, folder) for member in members],
                    contents=ready,
                    key=hashlib.sha256(" ".join(ready).encode()).hexdigest()[:16] if ready else None,
                )
                yield choice, _run(choice, folder)


def _file(member: Member, folder: Path) -> str:
    return Path(member.file).relative_to(folder).as_posix()


def _worker(member: Member, folder: Path) -> str:
    file = Path(member.file).relative_to(folder)
    return (file.parent / (worker_in_name(file.name) or file.name)).as_posix()


def _launch_labels(launches: Sequence[Launch], folder: Path) -> list[str]:
    """Each has its date, and its size or its one worker."""
    labels = []
    for launch in launches:
        first, size = launch.members[0], max(map(_expected, launch.cycles))
        what = f"{size:,} ranks" if size > 1 else _worker(first, folder)
        labels.append(", ".join(filter(None, [date_text(date_of(first.start_ns)), what])))
    counts = Counter(labels)
    return [f"{label} (launch {len(labels) - at})" if counts[label] > 1 else label for at, label in enumerate(labels)]


def _in_launch(launch: Launch, folder: Path) -> Iterator[tuple[str, str, str, Cycle]]:
    """The worker, its label, the cycle's label and the files. The job comes first, and so does the latest cycle."""
    by_worker: dict[str, list[tuple[str, str, Cycle]]] = defaultdict(list)
    for number, cycle in reversed(list(enumerate(launch.cycles, start=1))):
        label, size = f"Cycle {number}", _expected(cycle)
        if size > 1:
            lack = f" ({len(cycle)} of {size} ranks)" * (len(cycle) < size)
            by_worker[""].append((_ALL_WORKERS, label + lack, cycle))
        for member in cycle:
            worker = _worker(member, folder)
            by_worker[worker].append((worker + f" (rank {member.rank})" * member.is_rank, label, (member,)))
    for worker in sorted(by_worker, key=natural_order):
        yield from ((worker, *entry) for entry in by_worker[worker])


def content_id(path: Path) -> str:
    """Tells copies apart, and reads only both ends: a trace's times are there, and a packed file's checksum."""
    with path.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(1 << 16)
        file.seek(max(0, status.st_size - (1 << 16)))
        return hashlib.sha256(f"{status.st_ino} {status.st_size} ".encode() + head + file.read()).hexdigest()[:16]


def _expected(cycle: Cycle) -> int:
    return max(len(cycle), *(member.world_size or 0 for member in cycle))


def _run(choice: Choice, folder: Path) -> Run | None:
    if choice.key is None:
        return None
    parts = [
        folder.name if choice.run == "." else choice.run,
        choice.worker or "all workers",
        choice.cycle_label.lower(),
    ]
    return Run(choice.key, ", ".join(parts), str(folder), tuple(choice.files))
