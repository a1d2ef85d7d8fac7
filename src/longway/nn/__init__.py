"""PyTorch modules: exact reasoning, the four predictors, loss terms and encoders."""

from longway.nn import papers
from longway.nn.distribution import LabelDistribution
from longway.nn.losses import concept_loss, entropy_loss
from longway.nn.model import Model
from longway.nn.networks import MLP, SmallCNN
from longway.nn.perception import Perception
from longway.nn.predictors import ConceptBottleneck, DeepProbLog, LogicTensorNetwork, SemanticLoss
from longway.nn.reasoner import Reasoner
from longway.nn.reconstruction import Reconstruction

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
