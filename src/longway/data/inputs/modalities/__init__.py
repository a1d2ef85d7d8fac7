"""One object for each modality. `base.InputFormat` says what each must do."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from longway.data.inputs.modalities.arrays import Arrays, PictureTensors, Tensors, bare_tensors
from longway.data.inputs.modalities.audio import Spectrograms, Waveforms
from longway.data.inputs.modalities.columns import Features
from longway.data.inputs.modalities.embedded import Embedded
from longway.data.inputs.modalities.images import Images
from longway.data.inputs.modalities.text import Strings, Words


def _migrated(stored: Any) -> Any:
    """Format 1 told images from features by their shape, and had backbones only for images."""
    if not isinstance(stored, dict):
        return stored
    if stored.get("kind") in ("array", "tensor"):
        is_file = stored["kind"] == "array"
        own = Tensors.model_validate({"arranged": is_file} | stored | {"kind": "tensor"})
        return bare_tensors(own.shape, arranged=own.arranged)
    if stored.get("kind") == "image" and stored.get("backbone"):
        return stored | {"kind": "backbone", "reads": "image"}
    return stored


StoredFormat = Annotated[
    Images
    | Spectrograms
    | Waveforms
    | Words
    | Strings
    | Features
    | Arrays
    | Tensors
    | PictureTensors
    | Embedded,
    Field(discriminator="kind"),
    BeforeValidator(_migrated),
]
"""Any of them, as `run.json` holds it."""
