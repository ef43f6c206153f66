"""Models of several metrics at once. Each gives a distance from the usual combinations, which is then judged."""
