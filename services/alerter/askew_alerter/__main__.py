if __name__ == "__main__":
    import gc

    from askew.runtime.service import run
    from askew_alerter.server import start

    # A batch of findings makes many objects and no cycles, so collecting in the middle of one is wasted.
    gc.set_threshold(100_000)
    run("alerter", start)
