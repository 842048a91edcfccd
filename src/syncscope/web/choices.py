"""What the TensorBoard tab can open in one log directory, by run, worker and profiling cycle."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from syncscope.read.cycles import Cycle, Member
from syncscope.read.filenames import run_folder, worker_in_name
from syncscope.sorting import natural_order
from syncscope.web.tasks import Run

_ALL_WORKERS = "All workers, as one job"


class Choice(Struct, kw_only=True):
    """One trace, or with an empty `worker` the traces of one cycle."""

    run: str
    worker: str
    worker_label: str
    cycle_label: str
    files: list[str]  # Relative to the run
    contents: list[str]  # Of those files that are ready: ids that a new name or time of change leaves as they are
    key: str | None  # None while the file is still being written


def choices_in(
    prefix: str, root: Path, cycles: Sequence[Cycle], contents: Mapping[Path, str | None]
) -> Iterator[tuple[Choice, Run | None]]:
    """`contents` has every file, with None for one that is not ready. In each run, jobs and new cycles come first."""
    by_worker: dict[tuple[Path, str], list[tuple[Cycle | None, Sequence[Member]]]] = defaultdict(list)

    def add(folder: str, cycle: Cycle | None, members: Sequence[Member], is_job: bool = False) -> None:
        run = Path(folder) if Path(folder).is_relative_to(root) else root
        file = Path(members[0].file).relative_to(run)
        worker = "" if is_job else (file.parent / (worker_in_name(file.name) or file.name)).as_posix()
        by_worker[run, worker].append((cycle, members))

    for cycle in reversed(cycles):
        if _expected(cycle) > 1:
            add(cycle.folder, cycle, cycle.members, is_job=True)
        for member in cycle.members:
            add(cycle.folder, cycle, [member])
    grouped = {Path(member.file) for cycle in cycles for member in cycle.members}
    for path in contents:
        if path not in grouped:
            add(run_folder(str(path)), None, [Member(str(path))])

    for folder, worker in sorted(by_worker, key=lambda pair: (natural_order(str(pair[0])), natural_order(pair[1]))):
        entries, name = by_worker[folder, worker], Path(prefix, folder.relative_to(root)).as_posix()
        launches = len({cycle.launch for cycle, _ in entries if cycle})
        ranks = {member.rank for cycle, members in entries if cycle and _expected(cycle) > 1 for member in members}
        rank = f" (rank {ranks.pop()})" if len(ranks) == 1 and None not in ranks else ""
        for found, members in entries:
            files = [Path(member.file).relative_to(folder).as_posix() for member in members]
            ready = [content for member in members if (content := contents[Path(member.file)])]
            choice = Choice(
                run=name,
                worker=worker,
                worker_label=f"{worker}{rank}" if worker else _ALL_WORKERS,
                cycle_label=_cycle_label(found, launches, is_job=not worker) if found else files[0],
                files=files,
                contents=ready,
                key=hashlib.sha256(" ".join(ready).encode()).hexdigest()[:16] if ready else None,
            )
            yield choice, _run(choice, folder)


def content_id(path: Path) -> str:
    """Tells copies apart, and reads only both ends: a trace's times are there, and a packed file's checksum."""
    with path.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(1 << 16)
        file.seek(max(0, status.st_size - (1 << 16)))
        return hashlib.sha256(f"{status.st_ino} {status.st_size} ".encode() + head + file.read()).hexdigest()[:16]


def _expected(cycle: Cycle) -> int:
    return max(len(cycle.members), *(member.world_size or 0 for member in cycle.members))


def _cycle_label(cycle: Cycle, launches: int, is_job: bool) -> str:
    label = f"Launch {cycle.launch + 1}, cycle {cycle.number + 1}" if launches > 1 else f"Cycle {cycle.number + 1}"
    is_short = is_job and len(cycle.members) < _expected(cycle)
    return f"{label} ({len(cycle.members)} of {_expected(cycle)} ranks)" if is_short else label


def _run(choice: Choice, folder: Path) -> Run | None:
    if choice.key is None:
        return None
    parts = [
        folder.name if choice.run == "." else choice.run,
        choice.worker or "all workers",
        choice.cycle_label.lower(),
    ]
    return Run(choice.key, ", ".join(parts), str(folder), tuple(choice.files))
