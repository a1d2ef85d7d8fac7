"""Features from frozen Hugging Face models, for images, text and audio."""

from longway.data.pretrained.backbone import Backbone, Pin
from longway.data.pretrained.checkpoint import Kind

__all__ = ["Backbone", "Kind", "Pin"]
