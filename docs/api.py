"""Writes the API reference to `site/`, from the docstrings. `make docs` runs this."""

import warnings
from pathlib import Path

import pdoc

import longway

# pdoc does not see the names that the package imports on first use.
vars(longway).update({name: getattr(longway, name) for name in longway.__all__})
warnings.filterwarnings("error", module="pdoc")
pdoc.render.configure(docformat="google", footer_text=f"longway {longway.__version__}")
modules = ("longway", "longway.knowledge", "longway.explaining", "longway.errors")
pdoc.pdoc(*modules, output_directory=Path("site"))
