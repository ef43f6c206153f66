if __name__ == "__main__":
    from askew.runtime.service import run
    from askew_modeler.server import start

    run("modeler", start)
