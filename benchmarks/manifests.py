"""Reading a manifest of a million rows, up to its labels in a tree. No image is opened."""

import csv
import json
import os
import sys
from pathlib import Path

from harness import row, show, timed

ROWS, SPECIES, SITES = 1_000_000, 5000, 2000
READ = """
import sys
from hiertool.data.sources import read_source
source = read_source(sys.argv[1])
tree = source.own_tree()
print([len(source.labelled(tree)), tree.n_leaves])
"""


def _records():
    for number in range(ROWS):
        species, site = number * 7919 % SPECIES, number * SITES // ROWS
        yield {
            "id": number,
            "file_name": f"site{site}/{number % (ROWS // SITES)}.jpg",
            "family": f"family {species // 100}",
            "genus": f"genus {species // 10}",
            "species": f"species {species}",
            "subset": "test" if site % 10 == 0 else "train",
            "site": f"site{site}",
            "light": ("day", "dusk", "night")[number % 3],
        }


def _write():
    """The manifests, and empty files for them to name. Each site's folder is a link to the same one."""
    Path("photos").mkdir()
    for number in range(ROWS // SITES):
        Path(f"photos/{number}.jpg").touch()
    for site in range(SITES):
        os.symlink("photos", f"site{site}")
    with open("labels.csv", "w") as labels, open("ranks.csv", "w") as ranks, open("ranks.jsonl", "w") as lines:
        labels.write("path,label\n")
        writer = csv.writer(ranks)
        writer.writerow(next(_records()))
        for record in _records():
            labels.write(f"{record['file_name']},{record['species']}\n")
            writer.writerow(record.values())
            lines.write(json.dumps(record) + "\n")


def million_rows(options):
    _write()
    rows = []
    for name in ("labels.csv", "ranks.csv", "ranks.jsonl"):
        timing = timed(sys.executable, "-c", READ, name)
        if timing.result != [ROWS, SPECIES]:
            sys.exit(f"{name} was read as {timing.result}")
        costs = row(name, timing)
        rows.append({"manifest": costs.pop("peer"), **costs})
    show("A manifest of a million rows: a path and a label, or eight columns", rows)
