"""Make images/review.png: draw invented insects, train on them, and photograph the review page in Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from playwright.sync_api import sync_playwright

import hiertool

SIDE = 480
DARK = (35, 30, 30)
# A class's main colour, and its spots on each side.
CLASS_TO_LOOK = {
    "beetle/two-spot": ((205, 45, 35), 1),
    "beetle/six-spot": ((215, 60, 35), 3),
    "beetle/golden": ((230, 180, 45), 3),
    "butterfly/azure": ((95, 150, 235), 1),
    "butterfly/violet": ((135, 125, 225), 2),
    "butterfly/copper": ((230, 135, 55), 3),
}
rng = np.random.default_rng(0)


def insect(name: str) -> Image.Image:
    colour, spots = CLASS_TO_LOOK[name]
    colour = tuple(rng.normal(colour, 14).clip(0, 255).astype(int))
    body = Image.new("RGBA", (SIDE, SIDE))
    pen = ImageDraw.Draw(body)

    def ovals(x: float, y: float, width: float, height: float, fill: tuple[int, ...]) -> None:
        for centre in (SIDE / 2 - x, SIDE / 2 + x):
            pen.ellipse((centre - width, y - height, centre + width, y + height), fill, DARK, 4)

    def lines(*points: tuple[int, int]) -> None:
        for side in (-1, 1):
            pen.line([(SIDE / 2 + side * x, y) for x, y in points], DARK, 6, "curve")

    lines((5, 160), (25, 100), (50, 80))
    if name.startswith("beetle"):
        for y in (190, 260, 330):
            lines((60, (y + 260) // 2), (130, y), (150, y + (y - 250) // 2))
        ovals(0, 160, 52, 40, DARK)
        ovals(0, 268, 105, 115, colour)
        lines((0, 155), (0, 380))
        places = [(55, 262), (36, 205), (40, 325)]
    else:
        ovals(66, 305, 60, 62, colour)
        ovals(92, 200, 86, 68, colour)
        ovals(0, 245, 13, 95, DARK)
        places = [(120, 188), (72, 315), (62, 212)]
    for x, y in places[:spots]:
        ovals(x, y, *[rng.uniform(9, 20)] * 2, DARK)

    leaves = rng.normal((150, 185, 120), 12) + rng.normal(0, 20, (5, 5, 1))
    scene = Image.fromarray(leaves.clip(0, 255).astype(np.uint8)).resize(body.size, Image.Resampling.BICUBIC)
    body = body.rotate(rng.normal(0, 35), Image.Resampling.BICUBIC, translate=tuple(rng.normal(0, 22, 2)))
    scene.paste(body, mask=body)
    return scene.filter(ImageFilter.GaussianBlur(rng.exponential(1.5))).reduce(2)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        photos, dump = Path(scratch, "photos"), Path(scratch, "dump")
        dump.mkdir()
        for name in CLASS_TO_LOOK:
            (photos / name).mkdir(parents=True)
            for number in range(30):
                insect(name).save(photos / name / f"{number}.jpg")
        file_to_name = {f"{number:03}.jpg": name for number, name in enumerate(rng.choice(list(CLASS_TO_LOOK), 120))}
        for file_name, name in file_to_name.items():
            insect(name).save(dump / file_name)
        run = hiertool.train_bcnn(data=photos, image_size=64, train_stages=0, out=Path(scratch, "insects"))
        file = hiertool.review(run, dump, out=Path(scratch, "review.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 710}, offline=True)
        page.goto(file.as_uri())
        for fold in page.locator("button.fold").all():
            fold.click()
        page.locator("main").focus()
        for _ in range(3):  # give the first pictures their true labels
            name = file_to_name[page.locator(".current img").get_attribute("alt")]
            page.keyboard.press("l")
            page.keyboard.insert_text(name.replace("/", " "))
            page.keyboard.press("Enter")
        page.wait_for_timeout(500)
        page.screenshot(path=Path(__file__).parent / "images" / "review.png")


if __name__ == "__main__":
    main()
