"""Run the tutorial's code, and save the current figure wherever the text shows a picture.

Usage: python docs/draw_pictures.py [folder], where the folder defaults to docs/pictures.
"""

import doctest
import re
import sys
from pathlib import Path

import matplotlib
from matplotlib import pyplot

DOCS = Path(__file__).parent
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "pictures"
parts = re.split(r"!\[[^\]]*\]\(pictures/(.*?)\)", (DOCS / "tutorial.md").read_text("utf-8"))

matplotlib.use("agg")
variables: dict[str, object] = {}
for text, name in zip(parts[::2], parts[1::2], strict=False):
    for example in doctest.DocTestParser().get_examples(text):
        exec(example.source, variables)
    pyplot.gcf().savefig(folder / name, dpi=80, metadata={"Software": None})
    pyplot.close("all")
    print(f"Drew {name}")
