import subprocess

from tests.support.processes import askew, environment, running


def test_only_a_run_with_no_cached_kernels_says_that_it_is_compiling(tmp_path):
    rows = "".join(f"2026-03-{day:02},{100 + day % 7}\n" for day in range(1, 32))
    (path := tmp_path / "sales.csv").write_text("timestamp,value\n" + rows)
    empty_cache = environment(XDG_CACHE_HOME=str(tmp_path / "cache"))
    with running("detect", path, env=empty_cache, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("Compiling") for line in first.stderr)
    askew("detect", path)
    assert "Compiling" not in askew("detect", path).stderr
