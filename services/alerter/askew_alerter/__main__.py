if __name__ == "__main__":
    from askew.runtime.service import run
    from askew_alerter.server import start

    run("alerter", start)
