"""The review page: one file that works offline, in which a person corrects labels and saves them as a manifest."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hiertool.console import notice
from hiertool.data.decode import ValueRange
from hiertool.errors import InputError, some
from hiertool.reports.pictures import thumbnails
from hiertool.reports.templates import fill
from hiertool.tree import Tree

MOST_CARDS = 2000
PAGE_BYTES = 28_000_000
EXAMPLES = 4  # for each class, as far as MOST_EXAMPLES allows
MOST_EXAMPLES = 1200
FRAMES = 6  # shown of a burst beside its first, as far as MOST_FRAMES allows
MOST_FRAMES = 3000
# The most that one picture may take of the page, and all of its kind together, in characters.
CARD_LENGTH = 120_000
EXAMPLE_LENGTH, ALL_EXAMPLES_LENGTH = 6000, 3_000_000
FRAME_LENGTH, ALL_FRAMES_LENGTH = 3000, 3_000_000
Item = TypeVar("Item")


@dataclass(frozen=True)
class Card:
    """A picture to decide about."""

    files: Sequence[str]  # absolute: the picture, and then the other frames that it stands for
    id: int  # of the picture's content
    node: int  # the answer, or the audit's suggestion; the root for none
    confidence: float
    guesses: Sequence[tuple[int, float]]  # the likeliest leaves' nodes, with their probabilities
    unusual: bool
    label: int | None = None  # in an audit


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def _chosen_examples(cards: Sequence[Card], node_to_examples: Mapping[int, Sequence[str]]) -> list[tuple[int, str]]:
    """Each example's node and file. The classes in question come first, from the top of the page down."""
    in_question = [node for card in cards for node in (card.label or card.node, card.node, *dict(card.guesses))]
    nodes = [node for node in dict.fromkeys([*in_question, *node_to_examples]) if node in node_to_examples]
    each = max(1, min(EXAMPLES, MOST_EXAMPLES // max(1, len(set(nodes) & set(in_question)))))
    return [(node, file) for node in nodes for file in spread(node_to_examples[node], each)][:MOST_EXAMPLES]


def _chosen_frames(cards: Sequence[Card]) -> list[tuple[int, str]]:
    """Each frame's card and file."""
    bursts = sum(len(card.files) > 1 for card in cards)
    each = min(FRAMES, MOST_FRAMES // max(1, bursts))
    # From the end, since a burst's last frame is the likeliest to differ.
    return [(row, file) for row, card in enumerate(cards) for file in spread(card.files[:0:-1], each)[::-1]]


def _common_folder(cards: Sequence[Card]) -> str:
    """With its last separator. The page shows only what follows it."""
    start = os.path.commonprefix([file for card in cards for file in card.files])
    return start[: start.rfind(os.sep) + 1]


def _entry(card: Card, folder: str) -> dict[str, Any]:
    return {
        # Decisions are kept under this key, so a new page of the same run finds those that still apply.
        "key": hashlib.sha256(ascii((card.id, list(card.files))).encode()).hexdigest()[:16],
        "files": [file.removeprefix(folder) for file in card.files],
        "node": card.node,
        "confidence": round(card.confidence, 3),
        "guesses": [(node, round(probability, 3)) for node, probability in card.guesses],
        "unusual": card.unusual,
        "label": card.label,
        "frames": [],
    }


def render(
    cards: Sequence[Card],
    tree: Tree,
    node_to_examples: Mapping[int, Sequence[str]],
    *,
    title: str,
    about: str,
    run_id: str,
    method: str,
    value_range: ValueRange | None = None,
) -> bytes:
    """The page, with the cards in the order given. The fewer they are, the larger their pictures."""
    folder, audit = _common_folder(cards), cards[0].label is not None
    entries = [_entry(card, folder) for card in cards]
    data = {"id": run_id, "audit": audit, "folder": folder, "names": tree.names, "parents": tree.parents.tolist()}
    pictures: list[str] = []

    def add_small(chosen: list[tuple[int, str]], length: int, total_length: int) -> dict[int, list[int]]:
        """Add pictures to the page, and return their numbers by the node or card that they belong to."""
        length = min(length, total_length // max(1, len(chosen)))
        owner_to_pictures: dict[int, list[int]] = {}
        for (owner, _), text in zip(chosen, thumbnails([(file, length) for _, file in chosen], value_range)):
            if text:
                owner_to_pictures.setdefault(owner, []).append(len(pictures))
                pictures.append(text)
        return owner_to_pictures

    data["examples"] = add_small(_chosen_examples(cards, node_to_examples), EXAMPLE_LENGTH, ALL_EXAMPLES_LENGTH)
    for row, frames in add_small(_chosen_frames(cards), FRAME_LENGTH, ALL_FRAMES_LENGTH).items():
        entries[row]["frames"] = frames

    # A tree or a list of files may be so long that it leaves no room. The pictures are then small, but still there.
    room = max(PAGE_BYTES // 4, PAGE_BYTES - sum(map(len, pictures)) - len(json.dumps([data, entries])))
    length = min(CARD_LENGTH, room // len(cards))
    shown, unreadable = [], []
    for card, entry, text in zip(cards, entries, thumbnails([(card.files[0], length) for card in cards], value_range)):
        if text:
            shown.append(entry | {"picture": len(pictures)})
            pictures.append(text)
        else:
            unreadable.append(card.files[0])
    if not shown:
        raise InputError(f"None of the pictures can be read: {some(unreadable, 3)}.")
    if unreadable:
        notice(f"Left out of the page, since they cannot be read: {some(unreadable, 3)}")
    data["cards"] = shown
    return fill("review.html", title=title, about=about, audit=audit, method=method, pictures=pictures, data=data)
