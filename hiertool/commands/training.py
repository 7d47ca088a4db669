"""The three `train` commands: settings and inputs are checked, the run folder appears, and it is trained to its end."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hiertool.config.checked import as_flags, flag, validate
from hiertool.config.settings import FlatSettings, Hardware, differing, filled, overridden, resolve
from hiertool.console import is_first_process, notice
from hiertool.engine.launch import launch, must_launch
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.methods import BCNN, FLAT, TREECNN, method_of
from hiertool.runs import Run
from hiertool.runs.folder import check_free
from hiertool.training.method import Job, Method
from hiertool.tree import Tree
from hiertool.tree.read import TreeFile, read_tree_file

HARDWARE = {*Hardware.model_fields, "devices", "compile"}
MAY_CHANGE_ON_RESUME = HARDWARE | {"data"}


def _new_folder(method: Method) -> Path:
    stem = f"{method.name}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


def _sum_up(method: Method, run: Run) -> None:
    validation = run.validation()
    score = "There was no validation"
    if validation.accuracy is not None:
        score = f"Validation accuracy: {validation.accuracy:.2%} of {len(validation):,} images"
    notice(f"Kept {method.kept(run)} in {run.path}. {score}")
    notice(f"Next, for its test score: {shlex.join(['hiertool', 'eval', str(run.path)])}")


def _complete(method: Method, job: Job, settings: FlatSettings, run: Run | None, out: PathLike | None) -> Path:
    """Create the job's folder unless it has a `run`, and train it to its end."""
    from hiertool.engine.device import choose
    from hiertool.engine.processes import Processes

    is_launcher = must_launch(settings.devices, settings.device)
    processes = Processes.join(choose(settings))
    path = run.path if run else processes.first(lambda: job.create(Path(out) if out else _new_folder(method)).path)
    changes = as_flags(settings, MAY_CHANGE_ON_RESUME if run else HARDWARE)
    run = Run.open(path, finished=False)
    try:
        if is_launcher:  # the processes each prepare their own job, from the cache
            launch(settings.devices, ["train", method.name, f"--resume={path}", *changes])
            return path
        with ExitStack() as held:
            processes.first(lambda: held.enter_context(run.training()))
            job.complete(run, processes)
    except (KeyboardInterrupt, OSError):
        notice(f"Stopped. Go on with: {run.resume_command}")
        raise
    _sum_up(method, Run.open(path))
    return path


def _resume(method: Method, given: FlatSettings, source: PathLike, out: PathLike | None) -> Path:
    run = Run.open(source, finished=False)
    if method_of(run) is not method:
        raise InputError(f"{run.path} was begun by another method. Go on with: {run.resume_command}")
    saved = run.settings(method.settings)
    for key in set(differing(given, saved)) - MAY_CHANGE_ON_RESUME:
        raise InputError(
            f"{flag(key)} differs from that of {run.path}, and --resume goes on with the same settings. "
            "Drop it, or start a new run from this one with --from-run."
        )
    if out and Path(out).resolve() != run.path.resolve():
        raise InputError("--resume goes on in the run's own folder. Drop --out.")
    if run.manifest.finished:
        notice(f"{run.path} has already finished")
        run.drop_resume_state()
        return run.path
    changes = FlatSettings(**given.model_dump(include=given.model_fields_set & MAY_CHANGE_ON_RESUME))
    settings = overridden(saved.model_copy(update={"data": []}), changes)
    must_launch(settings.devices, settings.device)  # refuses too few devices
    return _complete(method, method.resumed_job(run, changes), settings, run, None)


def _seeds(given: object) -> list[object]:
    if isinstance(given, str):
        return list(dict.fromkeys(part.strip() for part in given.split(",")))
    return list(dict.fromkeys(given)) if isinstance(given, list | tuple | range) and given else [given]


def train(
    method: Method, out: PathLike | None, config: PathLike | None, resume: PathLike | None, options: dict[str, Any]
) -> Iterator[Path]:
    """Each seed's run, as it finishes. With several, `out` holds a folder for each."""
    tree = options.get("tree")
    if isinstance(tree, Tree | TreeFile):
        options = options | {"tree": STDIN}  # the settings then say that a tree was given, though from no file
    seeds = _seeds(options.get("seed"))
    settings = resolve(method.settings, options | {"seed": seeds[0]}, config)
    if resume:
        if len(seeds) > 1:
            raise InputError("--resume goes on with one run. Drop --seed.")
        yield _resume(method, settings, resume, out)
        return
    every = [settings, *(overridden(settings, validate(FlatSettings, {"seed": seed})) for seed in seeds[1:])]
    folders = [Path(out, f"seed-{one.seed}") if out and len(every) > 1 else out for one in every]
    for folder in folders:
        if folder and is_first_process():
            check_free(Path(folder))
    must_launch(settings.devices, settings.device)  # refuses too few devices
    source = tree if isinstance(tree, Tree | TreeFile) else settings.tree
    file = read_tree_file(source, settings.ranks, settings.columns, optional=True) if source else None
    for one, folder in zip(every, folders):
        if file and file.data and method.takes_tree_data(one):
            one = filled(one, FlatSettings(data=[file.data]))
        yield _complete(method, method.new_job(one, file.tree if file else None), one, None, folder)


def _one_or_several(runs: Iterator[Path]) -> Any:
    paths = list(runs)
    return paths if len(paths) > 1 else paths[0]


def train_flat(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Any:
    """Train one classifier over the leaves: the baseline, and Tree-CNN's trunk.

    Returns the run folder, or a list of them for several seeds. The options are those of `FlatSettings`.
    """
    return _one_or_several(train(FLAT, out, config, resume, options))


def train_bcnn(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Any:
    """Train a B-CNN: a head for each level of the tree, coarse to fine along the backbone.

    Returns the run folder, or a list of them for several seeds. The options are those of `BcnnSettings`.
    """
    return _one_or_several(train(BCNN, out, config, resume, options))


def train_treecnn(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Any:
    """Train a Tree-CNN: a specialist branch for each group of classes that a trunk confuses.

    Returns the run folder, or a list of them for several seeds. The options are those of `TreeCnnSettings`.
    """
    return _one_or_several(train(TREECNN, out, config, resume, options))
