"""Finishing a trained run: calibration, familiarity and validation, all from the model as `predict` will run it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from hiertool.cache import Rows
from hiertool.config.settings import Hardware
from hiertool.engine.fit import Record, best_epoch
from hiertool.model.chain import Output
from hiertool.model.choosing import precision_of
from hiertool.model.encoder import Encoder
from hiertool.model.model import Model, Outputs, feature_batches
from hiertool.model.network import Network, saved_weights
from hiertool.model.opening import is_frozen
from hiertool.runs import Run
from hiertool.runs.folder import CLASS_MEANS, FAMILIARITY, FOLD_WEIGHTS, METRICS, VALIDATION, WEIGHTS
from hiertool.scoring import calibration
from hiertool.scoring.calibration import Calibration
from hiertool.scoring.familiarity import FEWEST_IMAGES, ClassMoments, Familiarity, share_below
from hiertool.scoring.validation import Validation, true_columns
from hiertool.training.setup import Setup
from hiertool.tree.learn import ClassMeans


@dataclass(frozen=True)
class Judge:
    """A trained network, with the rows of `setup.used` that it learned from, and those that it can be judged on."""

    network: Network
    learned: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Described:
    """What a network makes of its own training images."""

    familiarities: list[Familiarity]  # for each head, without their marks
    class_means: ClassMeans


class Finisher:
    def __init__(self, setup: Setup, encoder: Encoder | None, features: Mapping[Output, Rows]) -> None:
        self.setup, self.encoder, self.features = setup, encoder, features
        self.truths = [true_columns(setup.tree, setup.used.labels, level) for level in setup.levels]

    def _outputs(self, network: Network, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Each batch of the rows, with the model's outputs for it."""
        setup = self.setup
        hardware = Hardware(device=setup.recipe.device, precision=precision_of(setup.device))
        model = Model(lambda: setup.design(network), setup.preprocessing, hardware, is_frozen=False)
        if self.encoder and is_frozen(setup.recipe):
            runtime = self.encoder.runtime_for(setup.used)
            batches = feature_batches([self.features[output] for output in model.design.inputs], rows)
            stream: Iterator[Outputs] = (model.from_features(batch, runtime) for batch in batches)
        else:
            stream = model.stream(setup.used[rows])
        done = 0
        for outputs in stream:
            yield rows[done : done + len(outputs.probabilities)], outputs
            done += len(outputs.probabilities)

    def described(self, network: Network, rows: np.ndarray) -> Described:
        leaves = self.truths[-1]
        moments: list[ClassMoments] = []

        def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for batch, outputs in self._outputs(network, rows[np.argsort(leaves[rows], kind="stable")]):
                if not moments:
                    moments.extend(
                        ClassMoments(e.shape[1], z.shape[1]) for e, z in zip(outputs.looks_of_heads, outputs.logits)
                    )
                for head, embeddings, truth in zip(moments, outputs.looks_of_heads, self.truths):
                    head.add(embeddings, truth[batch])
                at_leaf = leaves[batch] >= 0
                yield leaves[batch][at_leaf], calibration.softmax(outputs.logits[-1][at_leaf].astype(float))

        class_means = ClassMeans.of(self.setup.tree.n_leaves, chunks())
        return Described([head.fitted() for head in moments], class_means)

    def judged(self, judges: Sequence[Judge], final: Described) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each head, the logits and the closeness of all the held-out images."""
        logits: list[list[np.ndarray]] = []
        closeness: list[list[np.ndarray]] = []
        for judge in judges:
            own = final if self.setup.folds is None else self.described(judge.network, judge.learned)
            for batch, outputs in self._outputs(judge.network, judge.held):
                heads = zip(own.familiarities, outputs.looks_of_heads, self.truths)
                logits.append(outputs.logits)
                closeness.append([head.closeness(embeddings, truth[batch]) for head, embeddings, truth in heads])
        return [np.concatenate(head) for head in zip(*logits)], [np.concatenate(head) for head in zip(*closeness)]

    def save_judgement(self, run: Run, judges: Sequence[Judge], final: Described) -> Calibration:
        """Save the validation predictions and the familiarity, for the whole model and for each coarse head."""
        tree, levels = self.setup.tree, self.setup.levels
        held = np.concatenate([judge.held for judge in judges])
        logits, closeness = self.judged(judges, final)
        fitted = calibration.calibrate(tree, levels, logits, self.setup.used.labels[held])
        validations: dict[str, np.ndarray] = {}
        familiarities: dict[str, np.ndarray] = {}
        for head, level in enumerate(levels):
            shares = np.full((len(held), 2), np.nan)
            if len(held) >= FEWEST_IMAGES:
                familiarity = final.familiarities[head].marked_by(closeness[head][:, 0])
                shares = np.stack([share_below(values, familiarity.marks) for values in closeness[head].T], axis=1)
                familiarities |= {f"head{level}.{name}": array for name, array in asdict(familiarity).items()}
            is_final = level == levels[-1]
            cut = tree if is_final else tree.down_to(level)
            if is_final:
                chunks = calibration.probability_chunks(logits, calibration.head_columns(tree, levels), fitted.weights)
            else:
                chunks = calibration.probability_chunks(
                    [logits[head]], np.arange(cut.n_leaves)[None], [fitted.scales[head]]
                )
            validation = Validation.of(cut, chunks, self.truths[head][held], self.setup.used.ids[held], shares)
            validations |= validation.to_arrays(None if is_final else level)
        run.save_arrays(VALIDATION, validations)
        run.save_arrays(FAMILIARITY, familiarities)
        return fitted


def finish(
    setup: Setup,
    run: Run,
    history: list[Record],
    judges: Sequence[Judge],
    encoder: Encoder | None,
    features: Mapping[Output, Rows],
) -> None:
    finisher = Finisher(setup, encoder, features)
    run.save_arrays(WEIGHTS, saved_weights(setup.network))
    final = finisher.described(setup.network, np.flatnonzero(setup.used.splits == "train"))
    if any(len(judge.held) for judge in judges):
        fitted = finisher.save_judgement(run, judges, final)
    else:
        fitted = Calibration.none(len(setup.levels))
        run.save_arrays(VALIDATION, {})
    if setup.folds is not None:
        named = [(f"fold{fold}.", saved_weights(judge.network)) for fold, judge in enumerate(judges)]
        halves = {prefix + name: array.astype(np.float16) for prefix, own in named for name, array in own.items()}
        run.save_arrays(FOLD_WEIGHTS, halves)
    run.save_arrays(CLASS_MEANS, asdict(final.class_means))
    run.save_json(METRICS, history, indent=1)
    run.finish(calibration=fitted, best_epoch=best_epoch(history))
