"""PyTorch modules: reasoning, predictors, loss terms and encoders."""

from longway.nn import papers
from longway.nn.encoders.layouts import ChannelsLast
from longway.nn.encoders.networks import MLP, SmallCNN, Standardise
from longway.nn.encoders.perception import Perception
from longway.nn.encoders.reconstruction import Reconstruction
from longway.nn.model import Model
from longway.nn.predictors import (
    ConceptBottleneck,
    ConstrainedOutput,
    DeepProbLog,
    LogicTensorNetwork,
    Predictor,
    SemanticLoss,
)
from longway.nn.predictors.losses import concept_loss, entropy_loss
from longway.nn.reasoning.concepts import ConceptDistribution
from longway.nn.reasoning.labels import LabelDistribution
from longway.nn.reasoning.priors import Priors
from longway.nn.reasoning.ranking import TopK
from longway.nn.reasoning.reasoner import Reasoner
from longway.nn.step import LossPart, Step

__all__ = [
    "MLP",
    "ChannelsLast",
    "ConceptBottleneck",
    "ConceptDistribution",
    "ConstrainedOutput",
    "DeepProbLog",
    "LabelDistribution",
    "LogicTensorNetwork",
    "LossPart",
    "Model",
    "Perception",
    "Predictor",
    "Priors",
    "Reasoner",
    "Reconstruction",
    "SemanticLoss",
    "SmallCNN",
    "Standardise",
    "Step",
    "TopK",
    "concept_loss",
    "entropy_loss",
    "papers",
]
