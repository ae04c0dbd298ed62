"""Open pages in Chromium: wide, on a phone, in dark mode and in print. It needs `playwright`.

    python benchmarks/pages.py FOLDER [PAGE.html...]

FOLDER gets a screenshot of each, and a PDF. With no PAGE, the pages are those of a faulty run and
of a sweep with awkward names. It fails if a page asks for the network, is wider than the screen,
has labels too small to read or too faint to see, or is larger than 2 MB.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import lrkit
from lrkit.comparing import compare
from lrkit.logs import check
from lrkit.report import save_html

VIEWS = {"wide": (960, "light"), "dark": (960, "dark"), "phone": (360, "light")}
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAMES = ["学习率", "معدل التعلم", "<script>alert(1)</script>", "$x^$ & _y_", "a-long-name-" * 9]
MOST_BYTES, SMALLEST_LABEL = 2_000_000, 10  # the label's height is in pixels
MEASURE = """() => {
    const texts = [...document.querySelectorAll("svg text")];
    const labels = texts.filter(e => e.getClientRects().length);
    const ink = getComputedStyle(document.body).color;
    const fill = e => getComputedStyle(e).fill.replace("currentcolor", ink);
    const side = box => Math.max(box.width, box.height);
    return {
        excess: document.documentElement.scrollWidth - innerWidth,
        smallest: Math.min(...labels.map(e => side(e.getBoundingClientRect()))),
        off_color: labels.filter(e => fill(e) != ink).length,
    };
}"""


def made_up_pages(folder):
    steps, random = np.arange(0, 4000, 5), np.random.default_rng(0)

    def log(peak, pace=1):
        rates = lrkit.cosine(warmup=200).over(4000, peak=peak)(steps * pace)
        losses = 3 + 8 * (steps + 9) ** -0.4 + np.log(peak / 1e-3) ** 2 / 20
        return {"step": steps, "lr": rates, "loss": random.normal(losses, 0.02)}

    runs = {name: log(2e-4 * 2.5**i) for i, name in enumerate(NAMES)}
    results = {
        "fault.html": check(log(1e-3, pace=2), "cosine warmup=200 peak=1e-3", steps=4000),
        "sweep.html": compare(runs, "20k"),
    }
    for name, result in results.items():
        save_html(result, folder / name)
    return [folder / name for name in results]


def problems(browser, path, folder):
    if path.stat().st_size > MOST_BYTES:
        yield f"is {path.stat().st_size:,} bytes"
    for view, (width, scheme) in VIEWS.items():
        page = browser.new_page(viewport={"width": width, "height": 600}, color_scheme=scheme)
        requests = []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(path.resolve().as_uri())
        page.screenshot(path=folder / f"{path.stem}-{view}.png", full_page=True)
        found = page.evaluate(MEASURE)
        if len(requests) > 1:
            yield f"asks for {requests[1:]}"
        if found["excess"] > 0 or found["smallest"] < SMALLEST_LABEL or found["off_color"]:
            yield f"{view}: {found}"
        if scheme == "dark":  # which must print on white all the same
            page.pdf(path=folder / f"{path.stem}.pdf", format="A4")
        page.close()


def main(folder, *paths):
    folder.mkdir(parents=True, exist_ok=True)
    program = shutil.which("chromium") or sys.exit("Install Chromium, as `chromium` on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        found = [
            f"{path.name} {problem}"
            for path in paths or made_up_pages(folder)
            for problem in problems(browser, path, folder)
        ]
    print(f"The screenshots are in {folder}.")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if sys.argv[1:] else sys.exit(__doc__)
