"""A checkpoint's weights, loaded."""

import inspect
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from longway.data.pretrained.checkpoint import Checkpoint, UnusableError
from longway.errors import listing

FROM_FOLDER = {"local_files_only": True, "trust_remote_code": False}


class Network:
    """A frozen model in float32, loaded when it is first used."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.checkpoint, self.device = checkpoint, device
        self._missing: list[str] = []

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(self.checkpoint.path, **FROM_FOLDER)
        config.transformers_weights = None  # it could name a pickle
        config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
        config.return_dict = True
        return config

    @cached_property
    def model(self) -> Any:
        """Weights that the checkpoint lacks are NaN, which shows if the features depend on them."""
        from transformers import AutoModel

        model, report = AutoModel.from_pretrained(
            self.checkpoint.path,
            config=self.config,
            dtype=torch.float32,
            use_safetensors=True,
            attn_implementation=None,  # the config's choice could be a kernel from the hub
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **FROM_FOLDER,
        )
        misshapen = [name for name, *_ in report["mismatched_keys"]]
        self._missing = sorted([*report["missing_keys"], *misshapen])
        weights = model.state_dict()
        for name in self._missing:
            if weights[name].is_floating_point():
                weights[name].fill_(torch.nan)
        # Fused attention turns NaN into 0. A pooler, which is often missing, comes after it.
        if any(not name.startswith("pooler.") for name in self._missing):
            model.set_attn_implementation("eager")
        return model.eval().to(self.device)

    @cached_property
    def encoder(self) -> Any:
        """The model without its decoder, if it has one."""
        has_decoder = "decoder_input_ids" in inspect.signature(self.model.forward).parameters
        return self.model.get_encoder() if has_decoder else self.model

    def check(self, features: Tensor) -> None:
        if features.isfinite().all():
            return
        cause = "it gives features that are not finite"
        if self._missing:
            cause = (
                f"its weights do not fit its config.json: {listing(self._missing, 3)} "
                "are missing or have another shape"
            )
        raise UnusableError(f"{cause}. Get a new copy, or choose another model.")
