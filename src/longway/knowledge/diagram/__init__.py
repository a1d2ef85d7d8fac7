"""Sets of assignments as decision diagrams, and their weights. NumPy only; knows no rules."""

from longway.knowledge.diagram.diagram import UNKNOWN, Diagram, Node, Rows
from longway.knowledge.diagram.graph import Graph

__all__ = ["UNKNOWN", "Diagram", "Graph", "Node", "Rows"]
