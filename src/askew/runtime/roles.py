"""The role that each gRPC method needs. One that is not listed needs admin."""

from askew.runtime.tokens import Role

_METHODS = {
    Role.WRITE: {
        "askew.v1.IngestService": "WriteSamples WriteEvents",
        "opentelemetry.proto.collector.metrics.v1.MetricsService": "Export",
        "opentelemetry.proto.collector.logs.v1.LogsService": "Export",
    },
    # These change nothing, and no reply holds a receiver's settings. Backtest is left out: it runs a caller's spec.
    Role.READ: {
        "askew.v1.IngestService": """
            ListSeries DescribeMetric ListMetrics ReadSamples DescribeStream ListStreams ReadEvents
            GetIngestStatus""",
        "askew.v1.ModelerService": """
            ListMonitors ListRules GetJob ListJobs ListVersions FetchVersion GetRollout ListChanges Forecast
            ListFeedback""",
        "askew.v1.DetectorService": """
            Score ListFindings WatchFindings ReadScores RankGroups DrawGroups ListOpenIncidents GetDetectorStatus""",
        "askew.v1.AlerterService": "GetAlerterStatus ListAlerts RankAlerts GetAlert ListFailedMessages ListSilences",
    },
    # From anyone else, these could tie up replicas, drop unread log entries or misreport what runs.
    Role.SERVICE: {
        "askew.v1.IngestService": "FollowLog ReleaseLog",
        "askew.v1.ModelerService": "SyncDeployments",
        "askew.v1.DetectorService": "ReportShards",
    },
    # Any token will do, since tools such as grpcurl reflect before every call. `Check` is also answered without one.
    None: {
        "grpc.health.v1.Health": "Check Watch",
        "grpc.reflection.v1alpha.ServerReflection": "ServerReflectionInfo",
        "grpc.reflection.v1.ServerReflection": "ServerReflectionInfo",
    },
}
NEEDED = {
    f"/{service}/{method}": role
    for role, services in _METHODS.items()
    for service, methods in services.items()
    for method in methods.split()
}
