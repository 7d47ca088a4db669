"""Trees in the shapes that people publish, and the files that `tree build` writes."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import cli

import hiertool
from hiertool import InputError
from hiertool.tree.read import read_tree

FILES = Path(__file__).parent / "fixtures" / "files"
SHOP = ["Galley > Ladles", "Galley > Whisks", "Play > Kites"]
ZIBS = ["Zibidae > Zibo > Zibo alba", "Zibidae > Zibo > Zibo nigra", "Zibidae > Quon > Quon minor"]
BIRDS = ["Birds > gull", "Birds > tern"]
TITS = "Famille;Espèce\r\nMésanges;Mésange bleue\r\nMésanges;Mésange huppée\r\nHérons;Héron cendré\r\n"
TIT_PATHS = ["Mésanges > Mésange bleue", "Mésanges > Mésange huppée", "Hérons > Héron cendré"]
TIERS = "Keys\t\t\tTiers\t\nUnique ID\tParent\tName\tTier 1\tTier 2\n10\t\tGalley\tGalley\t\n"
TIERS += "11\t10\tLadles\tGalley\tLadles\n12\t10\tWhisks\tGalley\tWhisks\n"
ZIB_RECORDS = [
    {"id": number, "name": name, "family": family, "genus": genus}
    for number, (family, genus, name) in enumerate(path.split(" > ") for path in ZIBS)
]


def nodes(name, children, **more):
    groups = {"Galley": ["Ladles", "Whisks"], "Play": ["Kites"]}
    return [{name: group, **more, children: [{name: c, **more} for c in groups[group]]} for group in groups]


def shown(name, content, **options):
    content = json.dumps(content) if isinstance(content, list | dict) else content
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [" > ".join(path) for path in hiertool.tree_show(name, **options)["leaves"]]


READ = {
    "id-dash.txt": ("# v1\n3 - Galley\n10 - Galley > Ladles\n17 - Galley > Whisks\n31 - Play > Kites\n", SHOP),
    "id-colon.txt": ("".join(f"ref://shop/c/{9 * n:<4}: {path}\n" for n, path in enumerate(["Galley", *SHOP])), SHOP),
    "numbered.txt": ("1 001.Gull\n2 002.Tern\n3 003.Skua\n", ["001.Gull", "002.Tern", "003.Skua"]),
    "digits-in-tops.txt": ("A1 > x\nB2 > y\nC3 > z\n", ["A1 > x", "B2 > y", "C3 > z"]),
    "comma-in-top.txt": ("A, B\nA, B > x\nA, B > y\nA, B > z\n", ["A, B > x", "A, B > y", "A, B > z"]),
    "path-column.txt": ("id,full name\n" + "".join(f"{n},{path}\n" for n, path in enumerate(SHOP)), SHOP),
    "taxon-id.csv": (
        "parent_taxon_id,taxon_id,rank_level,name\n,1,30,Zibidae\n1,2,20,Zibo\n1,3,20,Quon\n"
        "2,4,10,Zibo alba\n2,5,10,Zibo nigra\n3,6,10,Quon minor\n",
        ZIBS,
    ),
    "unique-id.tsv": (
        "Unique ID\tParent\tName\n10\t\tGalley\n11\t10\tLadles\n12\t10\tWhisks\n20\t\tPlay\n21\t20\tKites\n",
        SHOP,
    ),
    "repeated.tsv": (
        "Unique ID\tParent ID\tName\n10\t\tGalley\n11\t10\tOther\n20\t\tPlay\n21\t20\tOther\n",
        ["Galley > Other", "Play > Other"],
    ),
    "pandas.csv": ("id,parent_id,name\n1,,Birds\n2,1.0,gull\n3,1.0,tern\n", BIRDS),
    "null.csv": ("id,parent_id,name\n1,NULL,Birds\n2,1,gull\n3,1,tern\n", BIRDS),
    "records.json": (ZIB_RECORDS, ZIBS),
    "epithets.json": (
        [
            row | {"order": "Z", "specific_epithet": row["name"].split()[1], "supercategory": "Zibs"}
            for row in ZIB_RECORDS
        ],
        [f"Z > {path}" for path in ZIBS],
    ),
    "by-columns.json": ({"family": {"0": "Birds", "1": "Birds"}, "species": {"0": "gull", "1": "tern"}}, BIRDS),
    "by-lists.json": ({"family": ["Birds", "Birds"], "species": ["gull", "tern"]}, BIRDS),
    "group-called-family.json": ({"Family": ["a"], "Birds": ["gull"]}, ["Family > a", "Birds > gull"]),
    "keyed.json": (
        {name: {"id": 1 + n, "family": "Birds", "species": name} for n, name in enumerate(["gull", "tern"])},
        BIRDS,
    ),
    "by-rows.json": ({"columns": ["family", "species"], "data": [["Birds", "gull"], ["Birds", "tern"]]}, BIRDS),
    "other-keys.json": (
        {"LabelName": "All", "Subcategory": nodes("LabelName", "Subcategory")},
        [f"All > {path}" for path in SHOP],
    ),
    "extra-key.json": (nodes("name", "children", enable=True), SHOP),
    "id-children.yml": (
        "- {id: g, name: Birds, children: [g-1, g-2]}\n- {id: g-1, name: gull, children: []}\n"
        "- {id: g-2, name: tern, children: []}\n",
        BIRDS,
    ),
    "described.yaml": (
        "Birds: {description: fly, species: [gull, tern]}\nFish: {description: swim, species: [cod]}",
        [*BIRDS, "Fish > cod"],
    ),
    "node-link.json": (
        {
            "nodes": [{"id": "a", "label": "Birds"}, {"id": "b", "label": "gull"}, {"id": "c", "label": "tern"}],
            "links": [{"source": "a", "target": "b"}, {"source": "a", "target": "c"}],
        },
        BIRDS,
    ),
    "coco.json": (
        {
            "images": [{"id": 0, "file_name": "0.png"}],
            "annotations": [{"id": 0, "image_id": 0, "category_id": 1, "segmentation": [[1, 1, 2, 2, 1, 2]]}],
            "categories": [
                {"id": 1, "name": "Ladles", "supercategory": "Galley"},
                {"id": 2, "name": "Kites", "supercategory": "Play"},
            ],
        },
        ["Galley > Ladles", "Play > Kites"],
    ),
    "two-headers.tsv": (TIERS, SHOP[:2]),
    "markdown.md": ("| family | species |\n|---|---|\n| Birds | gull |\n| Birds | tern |\n", BIRDS),
    "windows.csv": (TITS.encode("cp1252"), TIT_PATHS),
    "unicode.txt": (TITS.replace(";", "\t").encode("utf-16"), TIT_PATHS),
    "book.xlsx": ((FILES / "tree.xlsx").read_bytes(), ["bird > gull", "bird > tern", "fish > cod", "fish > eel"]),
    "dashes.txt": ("All\n-- Galley\n---- Ladles\n---- Whisks\n-- Play\n---- Kites\n", [f"All > {p}" for p in SHOP]),
    "drawn.txt": ("Birds\n|-- gull\n`-- tern\n", BIRDS),
}
REFUSED = {
    "pairs.txt": ("1 0\n2 0\n3 1\n4 1\n5 2\n", "pairs of ids"),
    "class-index.json": ({"0": ["k00", "Ladles"], "1": ["k10", "Whisks"]}, "maps ids to names"),
    "fine-first.json": ([[0, 0, 0], [1, 0, 0], [2, 1, 0], [3, 2, 1]], "fine to coarse"),
    "headerless.csv": ('"Ladles",1\n"Whisks",2\n"Kites",3\n', "no header"),
    "semicolons.txt": ("a1;zibia;zibidae;zibo;alba\na2;zibia;zibidae;zibo;nigra\na3;zibia;quonidae;;\n", "no header"),
    "coded.tsv": ("n00017\tthing\nn00219\tliving thing\nextra1\tgarment\nn03419\tbird\n", "no header"),
    "ids-and-paths.txt": ("".join(f"{n},{path}\n" for n, path in enumerate(SHOP)), "',' on every line"),
    "tree.nwk": ("((Zibo_alba:1.0,Zibo_nigra:1.0):2.0,Quon_minor:3.0);\n", "Newick"),
    "commas.yaml": ("bird: gull, tern\nfish: cod, eel\n", r"bird: \[gull, tern\]"),
    "no-dashes.yaml": ("bird:\n  gull\n  tern\n", "no dashes"),
    "names.json": ({"fine_label_names": ["gull", "cod", "eel"], "coarse_label_names": ["bird"]}, "looks like a key"),
    "fields.yaml": ("bird: {kinds: [gull], tags: [a]}\nfish: {kinds: [cod], tags: [b]}", "'tags' looks like a key"),
    "merged.csv": ("family,genus,species\nL,Larus,canus\nL,,fuscus\nL,,marinus\nL,Sterna,a\nL,,b\n", "merged cells"),
    "dotted.txt": ("bird.gull\nbird.tern\nfish.cod\n", "paths with '.'"),
}


@pytest.mark.parametrize("name", READ)
def test_a_published_shape_is_read(name):
    content, paths = READ[name]
    assert shown(name, content) == paths


@pytest.mark.parametrize("name", REFUSED)
def test_another_shape_is_refused_by_its_cause(name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause):
        shown(name, content)


def test_notices_name_a_lacking_rank_an_encoding_and_the_unused_columns(capsys):
    text = "order,family,scientific_name,seen\nZ,Zibidae,Zibo alba,3\nZ,Zibidae,Zibo nigra,5\nZ,,Z sp.,1\n"
    for ranks in ("order,family,scientific_name", None):
        assert shown("t.csv", text, ranks=ranks) == ["Z > Zibidae > Zibo alba", "Z > Zibidae > Zibo nigra", "Z > Z sp."]
        said = capsys.readouterr().err
        assert "lack a rank" in said
    assert "unused: seen" in said
    shown("t.csv", TITS.encode("cp1252"))
    assert "read as cp1252" in capsys.readouterr().err


def test_columns_and_ranks_settle_what_is_refused():
    assert shown("t.tsv", TIERS, ranks="Tier 1,Tier 2") == SHOP[:2]
    assert shown("t.txt", REFUSED["ids-and-paths.txt"][0], ranks="2") == SHOP
    assert shown("t.txt", REFUSED["pairs.txt"][0], columns="id=1,parent=2") == ["0 > 1 > 3", "0 > 1 > 4", "0 > 2 > 5"]
    assert shown("t.csv", "species,family\ngull,Birds\ntern,Birds\n", ranks="2,1") == BIRDS
    Path("t.csv").write_text("a,b,c\n1,,Birds\n2,1,gull\n3,1,tern\n")
    assert cli("tree", "show", "t.csv", "--columns=id=a,parent=b,name=c", "--format=paths").stdout.splitlines() == BIRDS


def test_a_class_with_no_break_spaces_survives_a_run(home):
    name = "Vin\xa0:\xa0rouge"
    shutil.copytree(home / "shapes/navy", f"d/{name}")
    shutil.copytree(home / "shapes/amber", "d/blanc")
    run = hiertool.train_flat(data="d", backbone="base-a", image_size=16, epochs=1, limit=20, out="run")
    assert hiertool.tree_show(run)["leaves"] == [[name], ["blanc"]]


@pytest.mark.parametrize("name", ["t.json", "t.yaml", "t.txt"])
def test_a_built_tree_reads_back_and_is_replaced_only_by_force(name, home):
    built = hiertool.tree_build(home / "tree.yaml", out=name)
    assert hiertool.tree_build(name) == built
    with pytest.raises(InputError, match="--force"):
        hiertool.tree_build("digits.yaml", out=name)
    assert read_tree(name) == built.tree
    hiertool.tree_build("digits.yaml", out=name, force=True)
    assert read_tree(name).n_leaves == 10
    with pytest.raises(InputError, match="which this command reads"):
        hiertool.tree_build(name, out=f"./{name}", force=True)
    with pytest.raises(InputError, match=".yaml or .json"):
        hiertool.tree_build(name, out="t.csv")


def test_tree_build_replaces_nothing_of_a_run_or_its_data(flat, bcnn, home):
    image = home / "shapes/navy/0-000.png"
    Path("link.png").symlink_to(image)
    shutil.copy(image, "other.png")
    for option, target in (
        *(("out", path) for path in (flat / "weights.safetensors", bcnn / "tree.yaml", image)),
        *(("plot", path) for path in (image, Path("link.png"), Path("other.png"), flat / "weights.safetensors")),
    ):
        before = target.read_bytes()
        with pytest.raises(InputError):
            hiertool.tree_build(trunk=flat, groups=2, force=True, **{option: target})
        assert target.read_bytes() == before
    for groups in (2, 3):  # a plot replaces a plot
        hiertool.tree_build(trunk=flat, groups=groups, plot="map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
