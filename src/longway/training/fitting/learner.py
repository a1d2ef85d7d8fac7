"""`Learner`: what lasts from one task to the next."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from longway.data.inputs.modalities.base import InputFormat
from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.nn import Model, Reconstruction
from longway.nn.model import frozen_parts
from longway.settings import Settings, StreamSettings
from longway.training.fitting import components as building
from longway.training.fitting.components import Components
from longway.training.fitting.optimizing import Optimizers
from longway.training.fitting.schedule import seeded
from longway.training.fitting.states import State, load_weights, nested, part_of
from longway.training.fitting.terms import own_parts

_BUILD, _BUILD_STREAM, _TASK = 0, 10, 11


class Learner:
    """One set of encoders, a predictor for each set of rules, the strategy and the user's terms.

    Args:
        initial: weights for the encoders, in place of random ones.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        formats: Mapping[str, InputFormat],
        settings: Settings,
        components: Components,
        initial: State | None = None,
    ) -> None:
        self.settings, self.components = settings, components
        self._formats, self._initial = formats, initial
        self._stage = _BUILD_STREAM if isinstance(settings, StreamSettings) else _BUILD
        self.strategy = building.build_strategy(settings, components)
        self.optimizers = Optimizers(components.optimizer, settings.learning_rate)
        terms = components.terms or []
        self.own_parts = own_parts(terms)
        owners = terms.values() if isinstance(terms, Mapping) else terms
        self._term_modules = nn.ModuleList(m for m in owners if isinstance(m, nn.Module))
        self._term_modules.to(settings.device)
        model, self.reconstruction = self._build(knowledge, 0)
        self.perception = model.perception
        self._models = [model]
        self.frozen = frozen_parts(self.trained(model))
        if initial is not None:
            load_weights(self.perception, initial, "the initial run")

    def _build(self, knowledge: Knowledge, number: int) -> tuple[Model, Reconstruction | None]:
        settings, components = self.settings, self.components
        with seeded(settings, self._stage, number):
            model = building.build_model(knowledge, settings, self._formats, components)
            return model, building.build_reconstruction(model.perception, settings, components)

    def model_for(self, knowledge: Knowledge) -> Model:
        """The shared encoders under these rules."""
        for model in self._models:
            if model.knowledge is knowledge or model.knowledge.tables == knowledge.tables:
                return model
        with seeded(self.settings, self._stage):
            predictor = building.build_predictor(knowledge, self.settings, self.components)
        self._models.append(Model(self.perception, predictor.to(self.settings.device)))
        return self._models[-1]

    def trained(self, model: Model) -> nn.Module:
        """Every module that the loss on `model` trains."""
        modules: dict[str, nn.Module] = {"model": model}
        if self.reconstruction is not None:
            modules["reconstruction"] = self.reconstruction
        return nn.ModuleDict(modules | {"terms": self._term_modules})

    def rebuild(self, model: Model, number: int) -> None:
        """Draw new weights, the `number`-th, for whatever was built here. `initial` ones stay."""
        if self._initial is None:
            fresh, reconstruction = self._build(model.knowledge, number)
            model.load_state_dict(fresh.state_dict())
            if self.reconstruction is not None and reconstruction is not None:
                self.reconstruction.load_state_dict(reconstruction.state_dict())

    def next_settings(self) -> Settings:
        """In a stream, each task has a seed of its own."""
        if self._stage == _BUILD:
            return self.settings
        random = np.random.default_rng([self.settings.seed, _TASK, len(self.strategy.models)])
        return self.settings.model_copy(update={"seed": int(random.integers(2**62))})

    def require_noise_model(self) -> None:
        """Refuse `contradictions="noise"` where the predictor would not model it."""
        predictor = self._models[0].predictor
        if self.settings.contradictions == "noise" and not predictor.label_noise:
            raise LongwayError(
                f"this {type(predictor).__name__} does not model label noise, so contradictions "
                "cannot be 'noise'. Choose 'drop', or the method dpl, sl or cbm."
            )

    def state_dict(self) -> dict[str, Tensor]:
        """To be saved between tasks."""
        models = enumerate(self.strategy.models)
        return nested(
            **{f"model{index}": model.predictor.state_dict() for index, model in models},
            perception=self.perception.state_dict(),
            strategy=self.strategy.state_dict(),
            terms=self._term_modules.state_dict(),
        )

    def load_state_dict(self, state: State, rules: Sequence[Knowledge], place: object) -> None:
        """`rules` are those of each task so far."""
        models = [self.model_for(knowledge) for knowledge in rules]
        load_weights(self.perception, part_of(state, "perception"), place)
        load_weights(self._term_modules, part_of(state, "terms"), place)
        for index, model in enumerate(models):
            load_weights(model.predictor, part_of(state, f"model{index}"), place)
        self.strategy.load_state_dict(part_of(state, "strategy"), models)
