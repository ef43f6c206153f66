import pkgutil
import sys
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parent
# A benchmark is a module with a `run`.
BENCHMARKS = [
    module.name
    for module in pkgutil.iter_modules([FOLDER])
    if "\ndef run(" in (FOLDER / f"{module.name}.py").read_text()
]

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"{name}:", flush=True)
    import_module(f"benchmarks.{name}").run()
