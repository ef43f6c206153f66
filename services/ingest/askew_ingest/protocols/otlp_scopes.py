"""The outer levels of an OTLP request, which are the same for metrics and logs."""

from askew_ingest.protocols.exchange import require_at_most
from askew_ingest.protocols.spans import Spans, tag

# Two bytes can become an object of 50, so a request is parsed one small part at a time.
LARGEST_PART = 1 << 20
# A resource or scope is the first field of its message, and what it holds is the second.
_HEAD, _MEMBERS = tag(1), tag(2)


class Scopes:
    """Resources hold scopes, and those hold the members: metrics or log records."""

    def __init__(self, body: bytes, what: str) -> None:
        resources, _ = Spans.whole(body).fields(tag(1))[0].each("resources")
        resource, members = resources.fields(_HEAD, _MEMBERS)
        scopes, self.resource_of = members.each("scopes")
        scope, members = scopes.fields(_HEAD, _MEMBERS)
        self.members, self.scope_of = members.each(what)
        self.resources, self.scopes = require_small(resource.content, "resource"), require_small(scope.content, "scope")


def require_small(parts: Spans, what: str) -> Spans:
    require_at_most(LARGEST_PART, int((parts.ends - parts.starts).max(initial=0)), f"bytes in one {what}")
    return parts
