"""The compose file, as Docker would read it."""

import re

from ruamel.yaml import YAML

from tests.support.processes import ROOT

_INNERMOST = re.compile(r"\$\{(\w+)(?::([-+?])([^${}]*))?\}")


def compose_file(**variables):
    def value_of(match):
        value, kind, word = variables.get(match[1], ""), match[2], match[3]
        assert value or kind != "?", word
        return value and word if kind == "+" else value or word or ""

    def filled(part):
        if isinstance(part, dict):
            return {key: filled(one) for key, one in part.items()}
        while isinstance(part, str) and _INNERMOST.search(part):
            part = _INNERMOST.sub(value_of, part)
        return part

    return filled(YAML(typ="safe").load(ROOT / "docker-compose.yml"))
