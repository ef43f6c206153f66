"""The engine on a table, with no services."""

from askew.offline.detection import Detection, detect, run_detection
from askew.offline.options import Options

__all__ = ["Detection", "Options", "detect", "run_detection"]
