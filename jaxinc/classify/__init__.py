"""Incremental classification: the network, the losses, and what a method is made of."""

from jaxinc.classify import classifiers, losses
from jaxinc.classify.by_class import ByClass
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.method import Method
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.module import ImageClassifier
from jaxinc.classify.settings import Settings

__all__ = [
    "ByClass",
    "ClassifierModel",
    "Exposure",
    "ImageClassifier",
    "Learner",
    "Method",
    "Settings",
    "classifiers",
    "losses",
]
