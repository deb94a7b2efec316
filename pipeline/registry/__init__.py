"""Versions and champions, in MLflow."""

import re

NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")  # of a model
