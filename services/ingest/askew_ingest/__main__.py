if __name__ == "__main__":
    from askew.runtime.service import run
    from askew_ingest.server import start

    run("ingest", start)
