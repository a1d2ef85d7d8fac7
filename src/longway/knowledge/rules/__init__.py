"""The rule language: from a rule's text to a condition."""
