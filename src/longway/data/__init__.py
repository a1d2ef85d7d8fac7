"""Images and features as data sets."""

from longway.data.datasets.bdd_oia import load_bdd_oia
from longway.data.datasets.cle4evr import load_cle4evr, render_cle4evr
from longway.data.datasets.mnist import fetch_mnist, load_mnist, read_idx
from longway.data.datasets.pools import ImagePool, save_table
from longway.data.examples import Examples
from longway.data.loading import read_examples

__all__ = [
    "Examples",
    "ImagePool",
    "fetch_mnist",
    "load_bdd_oia",
    "load_cle4evr",
    "load_mnist",
    "read_examples",
    "read_idx",
    "render_cle4evr",
    "save_table",
]
