"""Batches in, scores and findings out. Live detection and `askew detect` run this same code."""

from askew.engine.engine import Engine
from askew.engine.judge import Judge
from askew.engine.scores import Scores

__all__ = ["Engine", "Judge", "Scores"]
