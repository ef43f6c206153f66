if __name__ == "__main__":
    from askew.runtime.service import run
    from askew_detector.server import start

    run("detector", start)
