"""The modeler: monitor specs, training jobs and the registry of versions."""
