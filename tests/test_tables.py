"""Tables on a terminal and in Markdown."""

from hiertool.cli import output, views


def test_names_stay_text_in_markdown(capsys):
    rows = [{"class": "a|b <i> *c* snake_case _x_\nnext", "images": 3, "accuracy": 0.5, "empty": None}]
    output.rows(rows, "markdown")
    assert capsys.readouterr().out.splitlines() == [
        "| class | images | accuracy |",
        "| --- | ---: | ---: |",
        r"| a\|b \<i> \*c\* snake_case \_x\_\\nnext | 3 | 50.00% |",
        "",
    ]
    output.summary({"images": 3}, "markdown")
    assert capsys.readouterr().out == "|  |  |\n| --- | --- |\n| images | 3 |\n\n"


def test_predictions_take_a_line_each_at_80_columns(capsys, monkeypatch):
    path = ["Packages", "Juice", "Tropicana-Apple"]
    row = {"path": path, "probabilities": [0.99, 0.9, 0.45], "confidence": 0.9, "familiarity": 0.5}
    rows = [
        row | {"file": "/media/someone/a long name/north/IMG_0001.JPG", "answer": path[:2]},
        row | {"file": "/media/someone/a long name/south/IMG_0001.JPG", "answer": path},
        row | {"file": "/media/someone/a long name/south/IMG_0002.JPG", "answer": [], "confidence": 0.0},
    ]
    monkeypatch.setenv("COLUMNS", "80")
    views.predictions(rows)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert max(map(len, lines)) <= 80
    assert [line.split() for line in lines[2:]] == [
        ["north/IMG_0001.JPG", "Juice", "90.00%", "Tropicana-Apple", "45%"],
        ["south/IMG_0001.JPG", "Tropicana-Apple", "90.00%"],
        ["IMG_0002.JPG", "(unknown)", "Tropicana-Apple", "45%"],
    ]
    monkeypatch.setenv("COLUMNS", "200")
    views.predictions(rows)
    assert rows[0]["file"] in capsys.readouterr().out


def test_names_too_long_for_a_table_are_listed_whole(capsys, monkeypatch):
    name = "God-Morgon-Orange-Red-Grapefruit-Juice"
    row = {"path": ["Juice", name], "probabilities": [0.9, 0.6], "confidence": 0.6, "familiarity": 0.5}
    monkeypatch.setenv("COLUMNS", "80")
    views.predictions([row | {"file": f"dump/{name}_001.jpg", "answer": ["Juice", name]}])
    assert capsys.readouterr().out == f"{name}_001.jpg\n    answer: {name}    confidence: 60.00%\n"
