"""The local web page of `longway teach`."""

from longway.teaching.page.server import Page

__all__ = ["Page"]
