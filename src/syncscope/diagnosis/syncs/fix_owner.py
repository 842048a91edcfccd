"""Decides who can fix a sync. A rule knows how it blocks; only its place says what to do."""

import itertools
from collections.abc import Hashable
from types import MappingProxyType

from msgspec.structs import replace

from syncscope.catalogue import Catalogue, Entry
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.hardware_advice import fix_for_scaler
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site, calling_library
from syncscope.fixes.launches import trainer_graphs
from syncscope.fixes.manual import copies, no_remedy, reads, start_up
from syncscope.fixes.recipe import Fix, Recipe
from syncscope.fixes.syncs import rare_logging
from syncscope.fixes.user_line import UserLine
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Role

_MASK_CHECKS = ("transformers/causal-mask", "transformers/padding-mask")


class CatalogueFix(Fix, frozen=True):
    remedy: str
    skips: str

    @property
    def edit(self) -> Hashable:
        return self.remedy


def advise(rule: SyncRule, site: Site, context: Context, syncs: Ints) -> tuple[Advice, str | None]:
    """The advice, and the library whose code makes the call."""
    advice = rule.advise(site, context, syncs)
    if outside := _outside_the_loop(context, syncs):
        return replace(
            advice, title=f"A wait during {outside}", fix=start_up.NOT_IN_THE_LOOP(part=outside)
        ), site.library
    # No library is at fault where every launch waits, or where the allocator frees by itself.
    if rule.identity(site) is None:
        return advice, None
    if entry := context.catalogue.match(site.place.stack, site.place.ops, _kind(site)):
        fitted = fix_for_scaler(context) if entry.key.endswith("/grad-scaler") else None
        fix = fitted or _known_fix(entry, site.place, site.library)
        return replace(advice, title=entry.title, cause=entry.reason, fix=fix), entry.library
    if not site.place.stack and advice.fix.owner == "user" and _is_where_deepspeed_waits(site, context, syncs):
        return replace(advice, fix=no_remedy.PROBABLY_DEEPSPEED()), "deepspeed"
    if _is_final_read(site, context, syncs):
        return replace(advice, fix=copies.KEEP_FINAL_READ()), site.library
    if advice.fix.recipe is rare_logging.LOG_RARELY and 2 * len(syncs) < len(context.graph.steps):
        advice = replace(advice, fix=reads.KEEP_IT_RARE())
    is_settled = rule.fits_libraries or advice.fix.owner in ("setting", "needed")
    if site.library and site.place.library_frame and not is_settled:
        fix = no_remedy.UNKNOWN_LIBRARY_PLACE(library=site.library, function=site.place.library_frame.function)
        return replace(advice, fix=fix), site.library
    if advice.fix.owner == "library":
        namespace = (site.custom_op or "aten").partition("::")[0]
        return advice, site.library or ("torch" if namespace in ("aten", "c10d") else namespace)
    return advice, site.library


def advise_by_stack(advice: Advice, place: Place, catalogue: Catalogue) -> tuple[Advice, str | None]:
    """For a sync of which nothing but its stack is known."""
    library = calling_library(place)
    if entry := catalogue.match(place.stack, (), "download") or catalogue.match(place.stack, (), "upload"):
        return replace(
            advice, cause=f"{advice.cause} {entry.reason}", fix=_known_fix(entry, place, library)
        ), entry.library
    if library and place.library_frame:
        return replace(
            advice, fix=no_remedy.UNKNOWN_LIBRARY_PLACE(library=library, function=place.library_frame.function)
        ), library
    return replace(advice, fix=UserLine(place.location.source if place.location else None).needed() or advice.fix), None


def _outside_the_loop(context: Context, syncs: Ints) -> str | None:
    steps, times = context.graph.steps, context.graph.syncs.start[syncs]
    before, after = times < steps.bounds[0], times >= steps.bounds[-1]
    # One labelled step, or one turn that repeats, may be only a part of what the user waits for.
    if not (before | after).all() or (len(steps) < 3 and steps.source != "none"):
        return None
    return " and ".join(["start-up"] * bool(before.any()) + ["shutdown"] * bool(after.any()))


def _is_where_deepspeed_waits(site: Site, context: Context, syncs: Ints) -> bool:
    """Its engine runs all from the backward pass to the update. It also calls synchronize() around each pass."""
    strategies = {split.strategy for split in context.splits}
    # Under DDP, ZeRO is torch's own ZeroRedundancyOptimizer.
    if not (context.parallelism and strategies & {"zero", "zero3"}) or "ddp" in strategies:
        return False
    if site.op is None and site.kind in (SyncKind.DEVICE, SyncKind.STREAM, SyncKind.EVENT):
        return True
    passes, times = context.parallelism.passes, context.graph.syncs.start[syncs]
    return bool((passes.backward.holds(times) | passes.before_update(times)).all())


def _kind(site: Site) -> str:
    if site.kind == SyncKind.FREE:
        return "free"
    return {Role.TO_DEVICE: "upload", Role.TO_HOST: "download"}.get(site.direction, "wait")


def _known_fix(entry: Entry, place: Place, library: str | None) -> Fix:
    if entry.key in _MASK_CHECKS and _is_called_by_trainer(place):
        return trainer_graphs.SKIP_MASK_CHECK()
    parameters = {"entry": entry.key}
    if setting := entry.setting:
        parameters |= {"targets": " ".join(setting.targets), "keyword": setting.keyword or "", "value": setting.value}
    recipe = Recipe(
        kind="catalogue",
        sentence=entry.fix.replace("{", "{{").replace("}", "}}"),
        owner=entry.owner,
        gives_up=entry.gives_up or None,
    )
    # An operator's argument has to be passed at each call.
    is_per_call = library is None and entry.owner == "user"
    shared = f"{entry.remedy} {place.location}" if is_per_call else entry.remedy
    return CatalogueFix(recipe, MappingProxyType(parameters), shared, entry.skips)


def _is_called_by_trainer(place: Place) -> bool:
    """Then the user's line is train(), and has no arguments of the model to change."""
    inner = itertools.takewhile(lambda frame: frame is not place.location, reversed(place.stack))
    return any(frame.file.replace("\\", "/").endswith("transformers/trainer.py") for frame in inner)


def _is_final_read(site: Site, context: Context, syncs: Ints) -> bool:
    """The one download of a trace with one pass, after which the GPU gets no more to do."""
    graph = context.graph
    if len(graph.steps) > 1 or len(syncs) > 1 or site.direction != Role.TO_HOST or site.nbytes <= 8:
        return False
    return bool(graph.work.launched.max() <= graph.syncs.end[syncs[0]])
