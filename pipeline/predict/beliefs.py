"""Estimators that the release 027ac55 pickled for several labels a row name this class."""

from chunkwise.pipeline.targets.several_labels import SeveralLabels

LabelRules = SeveralLabels
