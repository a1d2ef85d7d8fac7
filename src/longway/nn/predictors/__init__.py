"""From concepts to labels, and the losses on both."""
