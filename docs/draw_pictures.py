"""Draw the tutorial's figures by running its code, and the README's chart from its table.

Usage: python docs/draw_pictures.py [folder], where the folder defaults to docs/pictures.
"""

import doctest
import re
import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

DOCS = Path(__file__).parent


def save(path: Path) -> None:
    pyplot.gcf().savefig(path, dpi=80, metadata={"Software": None})
    pyplot.close("all")
    print(f"Drew {path.name}")


def draw_tutorial(folder: Path) -> None:
    parts = re.split(r"!\[[^\]]*\]\(pictures/(.*?)\)", (DOCS / "tutorial.md").read_text("utf-8"))
    variables: dict[str, object] = {}
    for text, name in zip(parts[::2], parts[1::2], strict=False):
        for example in doctest.DocTestParser().get_examples(text):
            exec(example.source, variables)
        save(folder / name)


def draw_speed(folder: Path) -> None:
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    lines = re.search(r"^\| Regressions x.*?\n\n", readme, re.MULTILINE | re.DOTALL)[0].splitlines()
    (title, *peers), _, *rows = (line.strip("| ").split(" | ") for line in lines if line)
    shapes, *columns = zip(*rows, strict=True)
    _, ax = pyplot.subplots(figsize=(9, 3.6), layout="constrained")
    for i, (peer, ratios) in enumerate(zip(peers, columns, strict=True)):
        places = np.arange(len(shapes)) + 0.27 * (i - 1)
        bars = ax.bar(places, np.array(ratios, float) - 1, 0.27, 1, label=peer.replace("`", ""))
        ax.bar_label(bars, ratios)
    ax.set(yscale="log", ylim=(0.8, 1500), xlabel=title, ylabel="Times as fast as the peer")
    ax.set_xticks(range(len(shapes)), shapes)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    save(folder / "speed.png")


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    for draw in draw_tutorial, draw_speed:
        draw(Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "pictures")
