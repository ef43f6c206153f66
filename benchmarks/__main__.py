import sys

from benchmarks import interfaces, latency, memory, models, throughput

BENCHMARKS = {
    module.__name__.removeprefix("benchmarks."): module for module in (throughput, latency, memory, models, interfaces)
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"{name}:", flush=True)
    BENCHMARKS[name].run()
