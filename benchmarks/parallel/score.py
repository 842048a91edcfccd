"""Set the report's predictions beside the timings of record.py.

Usage: python benchmarks/parallel/score.py [FOLDER ...]      (by default, the recordings beside this file)
"""

import json
import sys
from pathlib import Path
from statistics import median

import syncscope

# By the changed program: the kinds of fix that it applies
REMEDIES = {
    "ddp+no-sync": ["no-sync"],
    "ddp+compress": ["compress-gradients"],
    "ddp-one-bucket+smaller-buckets": ["smaller-buckets"],
    "fsdp2+keep-after-forward": ["fsdp2-keep-weights"],
    "fsdp2-passes+sync-last": ["fsdp2-sync-last", "fsdp2-keep-between-passes"],
    "fsdp2-one-unit+by-block": ["fsdp2-by-block"],
    "fsdp1+keep-after-forward": ["fsdp1-keep-weights"],
    "zero2+stage-1": ["zero-stage-1"],
    "zero3+keep-after-forward": ["zero-keep-weights"],
    "tensor+smaller-group": ["smaller-tensor-group"],
    "tensor+one-process": ["smaller-tensor-group"],
    "tensor-four+smaller-group": ["smaller-tensor-group"],
    "pipeline+even-stages": ["even-stages"],
    "pipeline-bubble+micro-batches": ["more-micro-batches"],
}
FOUR_RANKS = {"ddp-one-pass": "ddp-four", "fsdp2": "fsdp2-four"}


def row(*cells):
    print("| " + " | ".join(cells) + " |")


def score_remedies(folder, timed):
    row("Program", "Step", "Predicted", "Range", "Timed", "Error")
    for name, kinds in REMEDIES.items():
        if name not in timed:
            continue
        original = name.partition("+")[0]
        report = syncscope.analyze(folder / original)
        chosen = [each.id for each in report.job.findings if each.fix_kind in kinds]
        speedup = timed[original] / timed[name]
        if len(chosen) < len(kinds):
            row(name, f"{timed[original]:.0f} ms", "not advised", "", f"{speedup:.2f}x", "")
            continue
        answer = report.what_if(fix=chosen)
        figures = f"{answer.speedup:.2f}x", "{:.2f} to {:.2f}".format(*answer.speedup_range), f"{speedup:.2f}x"
        row(name, f"{timed[original]:.0f} ms", *figures, f"{answer.speedup / speedup - 1:+.0%}")


def score_four_ranks(folder, timed):
    """Four ranks on one GPU have a slower link than two, which their own trace shows."""
    row("Program", "2 ranks", "4, predicted", "4, timed", "Link on 2", "Link on 4", "4, predicted with that link")
    for two, four in FOUR_RANKS.items():
        if two in timed and four in timed:
            report, link = syncscope.analyze(folder / two), syncscope.analyze(folder / four).on_ranks().gb_per_s
            plain, slower = report.on_ranks(4), report.on_ranks(4, gb_per_s=link)
            [size], [on_link] = plain.per_rank_batch.sizes, slower.per_rank_batch.sizes
            predicted = "{:.0f} ms ({:.0f} to {:.0f})".format(size.step_ms, *size.step_range)
            links = f"{plain.gb_per_s:.2f} GB/s", f"{link:.2f} GB/s"
            row(two, f"{timed[two]:.0f} ms", predicted, f"{timed[four]:.0f} ms", *links, f"{on_link.step_ms:.0f} ms")


if __name__ == "__main__":
    for each in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(Path(__file__).parent.glob("recordings/timed*")):
        timings = [json.loads(line) for line in (each / "timings.jsonl").read_text().splitlines()]
        print(f"\n{each.name}: {timings[0]['gpu']}, torch {timings[0]['torch']}")
        medians = {timing["name"]: median(timing["step_ms"]) for timing in timings}
        score_remedies(each, medians)
        score_four_ranks(each, medians)
