"""Images and features as data sets."""

from longway.data.bdd_oia import load_bdd_oia
from longway.data.examples import Examples
from longway.data.loading import read_examples
from longway.data.mnist import fetch_mnist, load_mnist, read_idx
from longway.data.pools import ImagePool, save_table

__all__ = [
    "Examples",
    "ImagePool",
    "fetch_mnist",
    "load_bdd_oia",
    "load_mnist",
    "read_examples",
    "read_idx",
    "save_table",
]
