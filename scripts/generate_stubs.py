"""Generate src/askew/v1 from protos/ or, with --check, fail if what is there is out of date."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
PROTOS, STUBS = ROOT / "protos", ROOT / "src/askew/v1"


def generate(into: Path) -> Path:
    protos = sorted(path.relative_to(PROTOS).as_posix() for path in PROTOS.rglob("*.proto"))
    with_services = [name for name in protos if "\nservice " in (PROTOS / name).read_text()]
    for code, types, names in (("python", "mypy", protos), ("grpc_python", "mypy_grpc", with_services)):
        plugin = Path(sys.executable).parent / f"protoc-gen-{types}"
        flags = [f"--plugin={plugin}", f"--{code}_out={into}", f"--{types}_out=quiet:{into}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", *flags, *names], cwd=PROTOS, check=True)
    (into / "askew/v1/__init__.py").write_text('"""Generated from protos/ by `make protos`."""\n')
    return into / "askew/v1"


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        fresh = generate(Path(scratch))
        if "--check" not in sys.argv:
            shutil.rmtree(STUBS)
            shutil.copytree(fresh, STUBS)
        elif contents(fresh) != contents(STUBS):
            sys.exit("The stubs in src/askew/v1 are out of date. Run `make protos`.")
