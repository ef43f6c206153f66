"""The detector: follows the log through the engine, and keeps its scores, findings and checkpoints."""
