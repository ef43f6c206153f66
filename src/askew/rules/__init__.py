"""Rules over events: sequences, rolling statistics and the time of day, for each actor.

`plan` turns a spec into tables. `intake` settles on arrival all that one event settles alone, and the `journal` keeps
it until the `clocks` say that nothing earlier can come. The kernels of `matcher` then take the events in order of time.
"""
