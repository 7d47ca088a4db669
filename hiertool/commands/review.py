"""`review`: a page for correcting a run's answers on new images, or the doubtful labels of its own."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hiertool import files
from hiertool.backbones import registry
from hiertool.commands.prediction import Predictor, check_sources, each_image, image_files
from hiertool.config.settings import Data, Hardware, Precision, resolve
from hiertool.console import notice, progress
from hiertool.data import near, preparing
from hiertool.data.table import ImageTable
from hiertool.errors import InputError, some
from hiertool.files import PathLike
from hiertool.model.choosing import SAMPLE
from hiertool.model.model import Outputs
from hiertool.reports.review import EXAMPLES, MOST_CARDS, Card, render, spread
from hiertool.runs import Run
from hiertool.scoring.answers import Question
from hiertool.scoring.audit import GUESSES
from hiertool.scoring.backoff import MIN_CONFIDENCE, MIN_FAMILIARITY, UNSEEN
from hiertool.scoring.order import doubts_of, review_order, unit_length
from hiertool.tree.labels import match_leaves, translate
from hiertool.tree.tree import CONTROL, ROOT

WORTH_A_LOOK = 0.1  # the doubt from which an audit's label is shown
FEWEST_CARDS = 20  # of an audit, so that a clean set shows how clean it is
CACHED_UP_TO = 10_000  # images of a dump; more would push the training images out of the cache


@dataclass(frozen=True)
class Contents:
    cards: list[Card]
    examples: ImageTable
    about: str


def _nameable(images: ImageTable) -> ImageTable:
    """Without the images whose paths would not come back from corrections.csv as they went in."""
    paths = images.paths
    is_plain = np.array([path == path.strip() and not CONTROL.search(path) for path in paths], bool)
    if not is_plain.all():
        odd = [ascii(paths[row]) for row in np.flatnonzero(~is_plain)]
        notice(f"Left out {len(odd):,} files whose names a table cannot hold; rename them: {some(odd, 3)}")
    return images[is_plain]


def _bursts(run: Run, images: ImageTable, cards: list[Card], doubts: np.ndarray) -> dict[int, Card]:
    """By the row of its most doubtful frame, one card for each burst or set of copies.

    A decision labels every frame of its card. So frames share one only where the model says the same of them:
    the empty frame after the deer has left gets its own.
    """
    sets = np.arange(len(images))
    for members in near.near_sets(images, preparing.sketched(images, run.manifest.preprocessing.value_range)[1]):
        sets[members] = members[0]
    key_to_rows = defaultdict(list)
    for row, card in enumerate(cards):
        key_to_rows[sets[row], card.label, card.node, card.guesses[0][0]].append(row)
    row_to_card = {}
    for rows in key_to_rows.values():
        first = rows[doubts[rows].argmax()]
        others = [cards[row].files[0] for row in rows if row != first]
        row_to_card[first] = replace(cards[first], files=[*cards[first].files, *others])
    return row_to_card


def _few_of_each(images: ImageTable) -> ImageTable:
    label_to_rows = defaultdict(list)
    for row, label in enumerate(images.labels.tolist()):
        label_to_rows[label].append(row)
    return images[np.array([row for rows in label_to_rows.values() for row in spread(rows, EXAMPLES)], np.int64)]


def _outputs(predictor: Predictor, images: ImageTable) -> Iterator[Outputs]:
    """Frozen stages go through the cache, so that the training and the review that follow need not run them again."""
    model = predictor.model()
    if model.is_frozen and SAMPLE <= len(images) <= CACHED_UP_TO:
        yield from model.stream(images)
        return
    with progress("Predicting", len(images)) as advance:
        for batch in predictor.batches(images.paths):
            for file, error in zip(batch.files, batch.errors):
                if error:
                    raise InputError(f"{file} has just become unreadable: {error}. Try again.")
            assert batch.outputs
            advance(len(batch.files))
            yield batch.outputs


def _answers(predictor: Predictor, images: ImageTable, question: Question) -> tuple[list[Card], np.ndarray]:
    """A card and an embedding for each image. Nodes are those of the trunk's tree, in which a run's labels are."""
    own, tree = predictor.run.tree, predictor.run.trunk.tree
    nodes = np.arange(len(own.names))
    if own != tree:
        nodes = translate(nodes, own, tree, match_leaves(own, tree)[1])
    path_to_node = dict(zip(own.paths, nodes.tolist())) | {(): ROOT}
    answerer, paths = predictor.answerer(question), images.paths
    cards: list[Card] = []
    embeddings = []
    for outputs in _outputs(predictor, images):
        for row in answerer.rows(outputs.probabilities, outputs.familiarity):
            place, node = len(cards), path_to_node[tuple(row["answer"])]
            guesses = [(path_to_node[tuple(guess["path"])], guess["probability"]) for guess in row["top"]]
            unfamiliar = row["familiarity"] is not None and row["familiarity"] < MIN_FAMILIARITY
            confidence = 0.0 if node == ROOT else row["confidence"]
            cards.append(Card([paths[place]], int(images.ids[place]), node, confidence, guesses, unfamiliar))
        embeddings.append(unit_length(outputs.embeddings[-1]).astype(np.float16))
    return cards, np.concatenate(embeddings)


def ordered_cards(predictor: Predictor, paths: list[str], question: Question) -> tuple[list[Card], int]:
    """The cards that are most worth a look, the best first, and how many there would be for all of `paths`."""
    run = predictor.run
    listed = _nameable(ImageTable.of(Path(), paths, [()] * len(paths)))
    images = preparing.prepared(listed, run.manifest.preprocessing.value_range, link=False) if len(listed) else listed
    if not len(images):
        raise InputError(f"None of the images can be read: {some(paths, 3)}.")
    cards, embeddings = _answers(predictor, images, replace(question, top=GUESSES))
    best, second = np.array([[card.guesses[0][1], card.guesses[1][1]] for card in cards]).T
    doubts = doubts_of(best, second, np.array([card.unusual for card in cards]))
    is_labelled = np.isin(images.ids, run.images.ids[run.trunk.tree.leaf_counts[run.images.labels] == 1])
    if not is_labelled.all():  # on a second round, what the first one settled comes last
        doubts[is_labelled] = 0
    row_to_card = _bursts(run, images, cards, doubts)
    rows = np.array(list(row_to_card))
    return [row_to_card[row] for row in rows[review_order(embeddings[rows], doubts[rows], MOST_CARDS)]], len(rows)


def _of_answers(predictor: Predictor, paths: list[str], question: Question, data: Data) -> Contents:
    run = predictor.run
    cards, count = ordered_cards(predictor, paths, question)
    about = "The pictures that are most worth a look come first."
    if count > len(cards):
        about = f"These are the {len(cards):,} pictures most worth a look, of {len(paths):,}."
    if any(len(card.files) > 1 for card in cards):
        about += " One picture stands for its burst."
    examples = _few_of_each(run.images.part("train"))
    try:
        examples = preparing.found_again(examples, data, run.trunk.tree)
    except InputError as error:
        if data is not run.recipe:
            raise
        notice(f"The page has no training examples. {error}")
        examples = examples[:0]
    return Contents(cards, examples, about)


def _of_audit(run: Run, backbone: str | None, hardware: Hardware, data: Data) -> Contents:
    from hiertool.commands.audit import audited

    found = preparing.found_again(run.images, data, run.trunk.tree)
    if len(found) < len(run.images):
        notice(f"Left out {len(run.images) - len(found):,} images that have changed or gone since training")
    images = preparing.prepared(_nameable(found), run.manifest.preprocessing.value_range)
    if not backbone and run.recipe.pretrained and registry.find(run.recipe.backbone).has_weights:
        backbone = run.recipe.backbone
    audit = audited(images, run.trunk.tree, backbone, hardware)
    cards = [
        Card(
            files=[os.path.abspath(path)],
            id=int(images.ids[row]),
            node=int(audit.suggestions[row]),
            confidence=float(audit.probabilities[row]),
            guesses=list(zip(audit.guesses[row].tolist(), audit.guess_probabilities[row].tolist())),
            unusual=bool(audit.unusual[row]),
            label=int(images.labels[row]),
        )
        for row, path in enumerate(images.paths)
    ]
    row_to_card = _bursts(run, images, cards, audit.doubts)
    is_doubtful = (audit.doubts > WORTH_A_LOOK) | audit.unusual
    rows = [row for row in audit.order.tolist() if row in row_to_card]
    count = int(is_doubtful[rows].sum())
    shown = [row_to_card[row] for row in rows[: np.clip(count, FEWEST_CARDS, MOST_CARDS)]]
    about = f"These are the {len(shown):,} most doubtful labels of {len(images):,}, the worst first."
    if count != len(shown):
        about += f" The audit has doubts about {count:,}."
    return Contents(shown, _few_of_each(images[~is_doubtful & (images.splits == "train")]), about)


def _next_step(run: Run, data: Data) -> str:
    """The training command, with all that the run has learned from, so that a second round keeps the first's work."""
    names, name, number = {os.path.basename(source) for source in data.data}, "corrections.csv", 1
    while name in names:
        number += 1
        name = f"corrections-{number}.csv"
    words = ["hiertool", "train", run.manifest.method, "--from-run", str(run.path)]
    for source in [*data.data, name]:
        words += ["--data", source]
    for option, value in (("--columns", data.columns), ("--ranks", data.ranks)):
        words += [option, value] if value else []
    return f"Next, put the file that it saves here as {name}, and run: {shlex.join(words)}"


def review(
    run: PathLike,
    images: PathLike | Iterable[PathLike] | None = None,
    out: PathLike = "review.html",
    *,
    target_accuracy: float | None = None,
    min_confidence: float = MIN_CONFIDENCE,
    unseen: float = UNSEEN,
    data: PathLike | list[PathLike] | None = None,
    backbone: str | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> Path:
    """Write a page that needs no network, and return its path. With no `images` it shows the audit's doubts."""
    hardware = resolve(Hardware, {"device": device, "precision": precision})
    question = Question(target_accuracy, min_confidence=min_confidence, unseen=unseen)
    if images is None and question != Question():
        raise InputError("--target-accuracy, --min-confidence and --unseen shape answers, so they need images.")
    if images is not None and backbone:
        raise InputError("--backbone chooses the audit's features, so it does not go with images.")
    sources = [] if images is None else image_files(images, "review")
    if images is not None:
        check_sources(os.fspath(run), sources)
    opened = Run.open(run)
    own_data = resolve(Data, {"data": data}) if data else opened.recipe
    paths = list(dict.fromkeys(os.path.abspath(str(path)) for path in each_image(sources)))
    if images is not None and not paths:
        raise InputError("There are no images to review. Name some, or none at all to review the run's own labels.")
    target = files.output_path(out, (".html", ".htm"), inputs=[*opened.inputs(), *paths])
    if images is None:
        contents = _of_audit(opened, backbone, hardware, own_data)
    else:
        predictor = Predictor(opened, hardware)
        predictor.answerer(question)  # refuses a bad question before any work
        contents = _of_answers(predictor, paths, question, own_data)

    node_to_examples = defaultdict(list)
    for node, path in zip(contents.examples.labels.tolist(), contents.examples.paths):
        node_to_examples[node].append(path)
    page = render(
        contents.cards,
        opened.trunk.tree,
        node_to_examples,
        title=opened.path.resolve().name,
        about=contents.about,
        run_id=opened.manifest.id,
        method=opened.manifest.method,
        value_range=opened.manifest.preprocessing.value_range,
    )
    files.write(target, page)
    notice(contents.about.removesuffix("."))
    notice("The page holds copies of the pictures and of training examples, and the pictures' paths")
    notice(_next_step(opened, own_data))
    return target
