"""The three `train` commands: settings and inputs are checked, the run folder appears, and it is trained to its end."""

from contextlib import ExitStack
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hiertool.config.checked import as_flags, flag, validate
from hiertool.config.settings import BcnnSettings, FlatSettings, Hardware, TreeCnnSettings, differing, resolve
from hiertool.console import is_first_process, notice
from hiertool.errors import InputError
from hiertool.files import STDIN, PathLike
from hiertool.runs import Run
from hiertool.runs.folder import check_free
from hiertool.tree import Tree
from hiertool.tree.read import TreeFile
from hiertool.workflows.inputs import tree_and_data
from hiertool.workflows.launch import launch, must_launch

METHOD_TO_SETTINGS: dict[str, type[FlatSettings]] = {
    "flat": FlatSettings,
    "bcnn": BcnnSettings,
    "treecnn": TreeCnnSettings,
}
MAY_CHANGE_ON_RESUME = {*Hardware.model_fields, "devices", "compile", "data"}


def _new_folder(method: str) -> Path:
    stem = f"{method}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


def _resumed_settings(run: Run, method: str, given: FlatSettings) -> FlatSettings:
    if run.manifest.method != method:
        raise InputError(f"{run.path} is a {run.manifest.method} run. Resume it with `train {run.manifest.method}`.")
    saved = run.manifest.settings
    for key in differing(given, saved):
        if key not in MAY_CHANGE_ON_RESUME:
            raise InputError(
                f"{flag(key)} differs from that of {run.path}, and --resume goes on with the same settings. "
                "Drop it, or start a new run from this one with --from-run."
            )
    changes = {"data": None} | given.model_dump(mode="json", include=given.model_fields_set & MAY_CHANGE_ON_RESUME)
    return validate(type(given), saved | changes, str(run.path))


def _train(method: str, out: PathLike | None, config: PathLike | None, resume: PathLike | None, options: Any) -> Path:
    tree = options.get("tree") if isinstance(options.get("tree"), Tree | TreeFile) else None
    options |= {"tree": STDIN} if tree else {}  # the settings then say that a tree was given, though from no file
    settings = resolve(METHOD_TO_SETTINGS[method], options, config)
    run = Run.open(resume, finished=False) if resume else None
    if run:
        settings = _resumed_settings(run, method, settings)
        if out and Path(out).resolve() != run.path.resolve():
            raise InputError("--resume goes on in the run's own folder. Drop --out.")
        if run.manifest.finished:
            notice(f"{run.path} has already finished")
            run.drop_resume_state()
            return run.path
    else:
        if out and is_first_process():
            check_free(Path(out))
        tree, data = tree_and_data(tree or settings.tree, settings.data)
        # A trunk knows its own images; a tree file's default is not meant to replace them.
        settings = settings if getattr(settings, "trunk", None) else settings.model_copy(update={"data": data})

    from hiertool.workflows.network_run import NetworkWork
    from hiertool.workflows.treecnn_run import TreeCnnWork

    kind = TreeCnnWork if method == "treecnn" else NetworkWork
    several = must_launch(settings)
    work = kind.resumed(run, settings) if run else kind.new(method, settings, tree)
    processes = work.processes()
    path = run.path if run else processes.first(lambda: work.create(Path(out) if out else _new_folder(method)).path)
    run = Run.open(path, finished=False)
    try:
        if several:
            del work  # the processes each prepare their own, from the cache
            changes = as_flags(settings, MAY_CHANGE_ON_RESUME - (set() if resume else {"data"}))
            launch(settings.devices, ["train", method, f"--resume={path}", *changes])
        else:
            with ExitStack() as held:
                processes.first(lambda: held.enter_context(run.training()))
                work.complete(run)
    except (KeyboardInterrupt, OSError):
        notice(f"Stopped. Go on with: hiertool train {method} --resume {path}")
        raise
    return path


def train_flat(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Path:
    """Train one classifier over the leaves: the baseline, and Tree-CNN's trunk.

    Returns the run folder. The options are those of `FlatSettings`.
    """
    return _train("flat", out, config, resume, options)


def train_bcnn(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Path:
    """Train a B-CNN: a head for each level of the tree, coarse to fine along the backbone.

    Returns the run folder. The options are those of `BcnnSettings`.
    """
    return _train("bcnn", out, config, resume, options)


def train_treecnn(
    *, out: PathLike | None = None, config: PathLike | None = None, resume: PathLike | None = None, **options: Any
) -> Path:
    """Train a Tree-CNN: a specialist branch for each group of classes that a trunk confuses.

    Returns the run folder. The options are those of `TreeCnnSettings`.
    """
    return _train("treecnn", out, config, resume, options)
