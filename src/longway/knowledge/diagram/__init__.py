"""Sets of assignments as decision diagrams, and their weights. NumPy only; knows no rules."""

from longway.knowledge.diagram.diagram import UNKNOWN, Diagram, Node, Rows

__all__ = ["UNKNOWN", "Diagram", "Node", "Rows"]
