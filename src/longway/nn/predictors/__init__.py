"""From concepts to labels, and the losses on both."""

from longway.nn.predictors.bottleneck import ConceptBottleneck, SemanticLoss
from longway.nn.predictors.constrained import ConstrainedOutput
from longway.nn.predictors.deepproblog import DeepProbLog
from longway.nn.predictors.ltn import LogicTensorNetwork
from longway.nn.predictors.predictor import Predictor

__all__ = [
    "ConceptBottleneck",
    "ConstrainedOutput",
    "DeepProbLog",
    "LogicTensorNetwork",
    "Predictor",
    "SemanticLoss",
]
