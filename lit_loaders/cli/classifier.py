"""The name under which Hydra configs, also those that users have saved, know the reference model."""

from lit_loaders.classifier.module import Classifier as Classifier
