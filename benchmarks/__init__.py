"""Measurements behind docs/performance.md. Run them with `make benchmark` on an idle machine."""
