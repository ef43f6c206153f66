"""From a model's output to a band, a probability and an incident, the same way for every model kind."""
