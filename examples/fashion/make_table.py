"""Write orders.csv and its images from Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

    python make_table.py IDX_FOLDER OUT [none|plan|all]

The last argument says which training images are annotated. With `plan`, the data set's own classes
stand in for the person who follows `longway plan`.
"""

import itertools
import sys
from pathlib import Path

import longway as lw


def main(source, out, annotated="none"):
    knowledge = lw.Knowledge.load(Path(__file__).parent / "basket.toml")
    pairs = list(itertools.product(range(10), repeat=2))
    photos = lw.data.read_idx(source, "Fashion-MNIST")
    orders = photos.examples(knowledge, pairs, train=100, val=10, test=30)
    if annotated != "all":
        units = lw.plan(knowledge).annotate if annotated == "plan" else []
        orders = orders.keep_one_each(units)
    lw.data.save_table(orders, Path(out) / "orders.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
