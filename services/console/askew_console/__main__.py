if __name__ == "__main__":
    from askew.runtime.service import run
    from askew_console.server import start

    run("console", start)
