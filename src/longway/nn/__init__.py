"""PyTorch modules: exact reasoning, the four predictors, loss terms and encoders."""

from longway.nn import papers
from longway.nn.encoders.networks import MLP, SmallCNN
from longway.nn.encoders.perception import Perception
from longway.nn.encoders.reconstruction import Reconstruction
from longway.nn.model import Model
from longway.nn.predictors.losses import concept_loss, entropy_loss
from longway.nn.predictors.predictor import (
    ConceptBottleneck,
    DeepProbLog,
    LogicTensorNetwork,
    SemanticLoss,
)
from longway.nn.reasoning.labels import LabelDistribution
from longway.nn.reasoning.reasoner import Reasoner

__all__ = [
    "MLP",
    "ConceptBottleneck",
    "DeepProbLog",
    "LabelDistribution",
    "LogicTensorNetwork",
    "Model",
    "Perception",
    "Reasoner",
    "Reconstruction",
    "SemanticLoss",
    "SmallCNN",
    "concept_loss",
    "entropy_loss",
    "papers",
]
