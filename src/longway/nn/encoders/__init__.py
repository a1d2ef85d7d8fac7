"""From inputs to the logits of concepts."""
