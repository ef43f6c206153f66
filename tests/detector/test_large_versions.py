"""A large version is stored while it is made ready."""

import pytest

from askew.errors import Unavailable
from askew_detector.pipeline import Pipeline
from tests.support.stack import Story, eventually


@pytest.mark.parametrize("mishap", [None, "a checkpoint", "a full disk"])
def test_a_restart_finds_the_version_whatever_became_of_the_early_copy(stack, monkeypatch, mishap):
    keep_ahead, kept, was_stored = Pipeline.keep_ahead, [], []

    def keep_with_mishap(pipeline, sha256, version):
        kept.append(sha256)
        if mishap == "a full disk":
            raise Unavailable("The disk is full.")
        keep_ahead(pipeline, sha256, version)
        was_stored.append(pipeline._checkpoints.version(sha256) == version)
        if mishap:
            pipeline.checkpoint()

    monkeypatch.setattr("askew_detector.deployer._LARGE_VERSION_BYTES", 1)
    monkeypatch.setattr(Pipeline, "keep_ahead", keep_with_mishap)
    assert Story().train(stack.start()).state == "live"
    assert (len(kept), was_stored) == (1, [] if mishap == "a full disk" else [True])
    stack.stop("detector")
    stack.start("detector")
    eventually(lambda: stack.detector_status().monitors)
    status = stack.detector_status()
    assert (status.monitors[0].version, len(kept)) == (1, 1)
    assert not [one for one in status.warnings if "damage" in one]
