"""What the rules cannot tell apart, and the groups of maps that follow from it."""
